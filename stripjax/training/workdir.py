"""Claiming a workdir: for a new run, or to resume the same one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ml_collections import ConfigDict

from stripjax.config import AUTO, flatten, load_config
from stripjax.data.splits import write_splits
from stripjax.errors import InputError
from stripjax.files import read_json, write_json
from stripjax.inference.description import FILE_NAME as MODEL
from stripjax.training.checkpoints import saved_in
from stripjax.training.setup import Setup

CONFIG, INPUTS, METRICS = "config.json", "inputs.json", "metrics.jsonl"
CHECKPOINTS, RESULTS, REPORT = "checkpoints", "results.json", "report.html"
_CLAIM = ".stripjax"

# These may differ on resuming: they do not change the result. The data is compared by content.
FREE_KEYS = {
    *("data.path", "data.splits", "data.pipeline", "data.augment_on"),
    *("data.format", "data.similar_classes"),
    *("parallel", "checkpoint_minutes", "max_skipped", "profile_steps"),
}


def is_trained(workdir: Path) -> bool:
    return all((workdir / name).exists() for name in (MODEL, RESULTS, REPORT))


def begun_split(workdir: Path) -> dict[str, str]:
    """Each image's split, if `workdir` has a run to resume."""
    if not ((workdir / INPUTS).exists() and _has_work(workdir)):
        return {}
    return {name: facts["split"] for name, facts in read_json(workdir / INPUTS)["images"].items()}


def as_begun(workdir: Path, config: ConfigDict) -> dict[str, Any]:
    """The values that keep a run from before 0.7.0 as it was, where `config` leaves them open."""
    if not ((workdir / CONFIG).exists() and _has_work(workdir)):
        return {}
    before = flatten(read_json(workdir / CONFIG))
    if "tiles.size" in before:
        return {}
    kept = {"tiles.size": 0, "inference.threshold": before["inference.threshold"]}
    return {key: value for key, value in kept.items() if config[key] == AUTO}


def _has_work(workdir: Path) -> bool:
    return bool(saved_in(workdir / CHECKPOINTS)) or (workdir / MODEL).exists()


@contextmanager
def claim(workdir: Path, setup: Setup) -> Iterator[None]:
    """Holds `workdir` for this process, after checking that nothing in it would be lost."""
    if not (workdir / _CLAIM).exists() and not (workdir / INPUTS).exists():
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
        config = json.loads(json.dumps(setup.config.to_dict()))
        classes, images = list(setup.data.dataset.classes), setup.data.fingerprints
        inputs = {"module": setup.module, "classes": classes, "images": images}
        if _has_work(workdir):
            _require_same_config(workdir, config)
            _require_same_inputs(workdir, inputs)
            if not saved_in(workdir / CHECKPOINTS) and not is_trained(workdir):
                raise InputError(f"{workdir}: its checkpoints are gone; {_way_on(workdir)}")
        else:  # a run that stopped before its first save has nothing to protect
            write_json(workdir / INPUTS, inputs)
            write_json(workdir / CONFIG, config)
            write_splits(workdir / "splits", setup.data.splits)
        yield
    finally:
        lock.release()


def _way_on(workdir: Path) -> str:
    further = f", with --config.init_from={workdir} to train its model further"
    return "use another workdir" + further * (workdir / MODEL).exists()


def _require_same_config(workdir: Path, config: dict[str, Any]) -> None:
    # A key that is newer than the run had, in effect, its default.
    defaults = json.loads(json.dumps(load_config("base").to_dict()))
    defaults["tiles"] = {"size": 0}
    before, now = flatten(defaults) | flatten(read_json(workdir / CONFIG)), flatten(config)
    changes = [
        f"{key} was {before[key]!r}, now {now[key]!r}"
        for key in sorted(before.keys() & now.keys() - FREE_KEYS)
        if before[key] != now[key]
    ]
    if changes:
        raise InputError(
            f"{workdir}: made with another config ({'; '.join(changes)}); {_way_on(workdir)}"
        )


def _require_same_inputs(workdir: Path, inputs: dict[str, Any]) -> None:
    saved = read_json(workdir / INPUTS)
    if saved["module"] != inputs["module"]:
        was, now = (side["module"] or "the config's" for side in (saved, inputs))
        raise InputError(
            f"{workdir}: made with another module (was {was}, now {now}); use another workdir"
        )
    before, after = saved["images"], inputs["images"]

    def differing(fact: str) -> set[str]:
        return {n for n in before.keys() & after.keys() if before[n][fact] != after[n][fact]}

    kinds = {
        "classes": set(saved["classes"]) ^ set(inputs["classes"]),
        "added": after.keys() - before.keys(),
        "removed": before.keys() - after.keys(),
        "pixels changed": differing("pixels"),
        "labels changed": differing("labels"),
        "moved to another split": differing("split"),
    }
    changes = [
        f"{kind}: {min(names)}" + f" and {len(names) - 1} more" * (len(names) > 1)
        for kind, names in kinds.items()
        if names
    ]
    if changes:
        raise InputError(
            f"{workdir}: made with other data ({'; '.join(changes)}); {_way_on(workdir)}"
        )
