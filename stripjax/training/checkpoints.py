"""Snapshots on disk, as Orbax checkpoints. Only the first host reads and writes them."""

import dataclasses
import errno
import json
import math
import os
import re
import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from stripjax.console import say
from stripjax.errors import InputError
from stripjax.files import write_whole
from stripjax.models.network import Variables
from stripjax.training.progress import Progress, Snapshot
from stripjax.training.vectors import pack

FORMAT_VERSION = 3
_PARTIAL = ".partial"
_ALONE = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})


class _DamagedError(Exception):
    pass


def _named(snapshot: Snapshot) -> dict[str, Any]:
    """The arrays by path, so that the format does not depend on any library's classes."""
    leaves = jax.tree.leaves_with_path(snapshot._replace(progress=None))  # type: ignore[arg-type]
    return {_name(path): leaf for path, leaf in leaves}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":")


def _from_version_1(arrays: dict[str, np.ndarray], like: Variables) -> dict[str, np.ndarray]:
    """Adds the optimiser's vectors. Version 1 has an array for each layer in their place."""
    old = {re.sub(r":sgd:.*?:trace:", ":momentum:", name): array for name, array in arrays.items()}
    for part in ("momentum", "pending", "ema"):
        prefix = f"state:optimiser:{part}:"
        found = jax.tree.map_with_path(
            lambda path, _, prefix=prefix: old[prefix + _name(path)],
            like if part == "ema" else like["params"],
        )
        vectors = pack(found if part == "ema" else {"params": found})
        arrays = arrays | {prefix + group: vector for group, vector in vectors.items()}
    return arrays


def _pack(arrays: dict[str, Any]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """One vector for each dtype, and the names and shapes in it.

    Orbax spends longer on a thousand small arrays than a GPU does on a short epoch.
    """
    layout: dict[str, Any] = {}
    for name, array in arrays.items():
        layout.setdefault(array.dtype.name, []).append([name, list(array.shape)])
    vectors = {
        dtype: np.concatenate([arrays[name].ravel() for name, _ in parts])
        for dtype, parts in layout.items()
    }
    return vectors, layout


def _unpack(vectors: dict[str, np.ndarray], layout: dict[str, Any]) -> dict[str, np.ndarray]:
    arrays = {}
    for dtype, parts in layout.items():
        pieces = np.split(vectors[dtype], np.cumsum([math.prod(shape) for _, shape in parts])[:-1])
        for (name, shape), piece in zip(parts, pieces, strict=True):
            arrays[name] = piece.reshape(shape)
    return arrays


def _checksum(vectors: dict[str, np.ndarray], record: dict[str, Any]) -> int:
    """Orbax notices a missing or short file, but not a changed value."""
    total = zlib.crc32(json.dumps(record, sort_keys=True).encode())
    for dtype in sorted(vectors):
        total = zlib.crc32(vectors[dtype].data, total)
    return total


def _require_room(folder: Path, size: int) -> None:
    """Orbax would find out too, but prints several tracebacks as it does."""
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < size + 2**20:  # some network file systems report only zeros
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _checkpointer() -> ocp.Checkpointer:
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=_ALONE)
    return ocp.Checkpointer(handler, multiprocessing_options=_ALONE)


def saved_in(folder: Path) -> list[Path]:
    """The checkpoints in `folder`, newest first."""
    numbered = [path for path in folder.glob("*") if path.name.isdecimal()]
    return sorted(numbered, key=lambda path: -int(path.name))


class Checkpoints:
    """Numbers each save, and keeps the last two that are known to be whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest: Path | None = None

    def save(self, snapshot: Snapshot) -> None:
        vectors, layout = _pack(_named(snapshot))
        progress = dataclasses.asdict(snapshot.progress)
        record = {"format_version": FORMAT_VERSION, "progress": progress, "layout": layout}
        record["checksum"] = _checksum(vectors, record)
        earlier, partial = saved_in(self._folder), self._folder / _PARTIAL
        place = self._folder / str(int(earlier[0].name) + 1 if earlier else 1)
        shutil.rmtree(partial, ignore_errors=True)  # from a save that was killed
        try:
            partial.mkdir(parents=True)
            _require_room(partial, sum(vector.nbytes for vector in vectors.values()))
            with _checkpointer() as checkpointer:
                checkpointer.save(partial.resolve() / "arrays", vectors)
            write_whole(partial / "run.json", json.dumps(record))
            partial.rename(place)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        for old in earlier:
            if old != self._latest:
                shutil.rmtree(old, ignore_errors=True)
        self._latest = place

    def restore(self, like: Snapshot) -> Snapshot | None:
        """The newest whole checkpoint, if any was saved. `like` gives the arrays' names."""
        places = saved_in(self._folder)
        causes = []
        for place in places:
            try:
                arrays, record = _read(place)
            except _DamagedError as error:
                causes.append(f"{place} is damaged ({error})")
                continue
            for cause in causes:
                say(f"{cause}; falling back to {place}")
            self._latest = place
            if record["format_version"] == 1:
                arrays = _from_version_1(arrays, like.best)
            tree = jax.tree.structure((like.state, like.best))
            state, best = jax.tree.unflatten(tree, [arrays[name] for name in _named(like)])
            return Snapshot(state, best, Progress(**record["progress"]))
        if places:
            raise InputError(f"{'; '.join(causes)}; no checkpoint is left, so use another workdir")
        return None


def _read(place: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        record = json.loads((place / "run.json").read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
        if not newer:
            with _checkpointer() as checkpointer:
                vectors = checkpointer.restore(place.resolve() / "arrays")
            if record.pop("checksum") == _checksum(vectors, record):
                return _unpack(vectors, record["layout"]), record
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, with pages of text
        raise _DamagedError("a file is missing or unreadable") from error
    if newer:
        raise InputError(
            f"{place}: format version {record['format_version']} needs a newer stripjax"
        )
    raise _DamagedError("its checksum is wrong")
