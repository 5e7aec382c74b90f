"""Claiming a workdir: for a new run, or to resume the same one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stripjax.config import flatten
from stripjax.data.prepare import TrainingData
from stripjax.data.splits import write_splits
from stripjax.errors import InputError
from stripjax.files import read_json, write_json
from stripjax.inference.model_file import FILE_NAME as MODEL

CONFIG, DATA, METRICS = "config.json", "data.json", "metrics.jsonl"
CHECKPOINTS, RESULTS, REPORT = "checkpoints", "results.json", "report.html"
_CLAIM = ".stripjax"

# These may differ on resuming: they do not change the result. The data is compared by content.
_FREE_KEYS = {"data.path", "data.splits", "data.pipeline", "data.augment_on", "parallel"}


@contextmanager
def claim(workdir: Path, config: dict[str, Any], data: TrainingData) -> Iterator[None]:
    """Holds `workdir` for this process, after checking that nothing in it would be lost."""
    if not (workdir / _CLAIM).exists() and not (workdir / DATA).exists():
        for name in (CONFIG, METRICS, CHECKPOINTS, MODEL, RESULTS, REPORT, "splits"):
            if (workdir / name).exists():
                raise InputError(f"{workdir / name}: would be overwritten; use another workdir")
    (workdir / _CLAIM).mkdir(parents=True, exist_ok=True)
    lock = FileLock(workdir / _CLAIM / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{workdir}: another process is training in it") from error
    try:
        # A run that stopped within its first epoch has nothing to protect.
        if (workdir / MODEL).exists() or any((workdir / CHECKPOINTS).glob("*")):
            _require_same_run(workdir, config, data)
        else:
            write_json(workdir / DATA, data.fingerprints)
            write_json(workdir / CONFIG, config)
            write_splits(workdir / "splits", data.splits)
        yield
    finally:
        lock.release()


def _require_same_run(workdir: Path, config: dict[str, Any], data: TrainingData) -> None:
    before, now = flatten(read_json(workdir / CONFIG)), flatten(json.loads(json.dumps(config)))
    changes = [
        f"{key} was {before[key]}, now {now[key]}"
        for key in sorted(before.keys() & now.keys() - _FREE_KEYS)
        if before[key] != now[key]
    ]
    if changes:
        raise InputError(
            f"{workdir}: made with another config ({'; '.join(changes)}); use another workdir"
        )
    saved = read_json(workdir / DATA)
    if changed := [split for split, value in data.fingerprints.items() if saved[split] != value]:
        raise InputError(
            f"{workdir}: made with other data (the images or labels differ in: "
            f"{', '.join(changed)}); use another workdir"
        )
