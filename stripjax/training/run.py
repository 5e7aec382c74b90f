"""A whole run: check, train, score, report."""

import time
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from stripjax import runtime
from stripjax.config import check, flatten
from stripjax.console import say
from stripjax.data import synthetic
from stripjax.data.augment import Batch, augment
from stripjax.data.prepare import TrainingData, prepare
from stripjax.evaluation.report import render_report
from stripjax.files import read_json, write_json, write_whole
from stripjax.inference.model_file import read_model
from stripjax.models.cost import count_parameters
from stripjax.training.loop import Loop, detect_and_score
from stripjax.training.memory import peak_host_bytes, share_one_heap
from stripjax.training.setup import Setup, check_batch_size
from stripjax.training.workdir import MODEL, REPORT, RESULTS, claim


def train(
    config: ConfigDict, workdir: str | Path, model: nn.Module | None = None
) -> dict[str, Any]:
    """Trains, or resumes training, in `workdir`, and returns the contents of its `results.json`.

    Args:
        config: from `load_config`, with your changes.
        workdir: the folder for everything that the run writes.
        model: your own Flax module, in place of the network that `config.model` describes. It is
            called as `model(images, train=...)` and returns what `Network` does.

    Raises:
        InputError: the config, data or workdir cannot be used. Nothing has been compiled.
        TrainingError: the run diverged.
    """
    started = time.perf_counter()
    workdir = Path(workdir).expanduser()
    share_one_heap()
    runtime.cache_compilations()
    check(config)
    check_batch_size(config.batch_size)
    data = prepare(config.data, workdir)
    setup = Setup.build(config, data, model)
    with claim(workdir, config.to_dict(), data):
        for notice in _notices(data):
            say(notice)
        if all((workdir / name).exists() for name in (MODEL, RESULTS, REPORT)):
            say(f"{workdir} is already trained")
            return read_json(workdir / RESULTS)
        sizes = ", ".join(f"{len(samples)} {split}" for split, samples in data.splits.items())
        say(f"{sizes} images; {len(data.dataset.classes)} classes")
        say(f"Training on {_devices()}; pipeline: {setup.pipeline.name}")
        return _train_and_report(setup, workdir, started)


def _train_and_report(setup: Setup, workdir: Path, started: float) -> dict[str, Any]:
    progress, detector = Loop(setup, workdir, started).run()
    clock = time.perf_counter()
    _, variables = read_model(workdir / MODEL)
    detector, splits = detector.with_variables(variables), setup.data.splits
    _, validation = detect_and_score(detector, splits["val"])
    detections, test = detect_and_score(detector, splits["test"])
    batch = _first_batch(setup)
    images = progress.history[-1]["step"] * setup.config.batch_size
    results = {
        "val": {"split": "val", **validation.summary},
        "test": {"split": "test", **test.summary},
        "epochs": len(progress.history),
        "best_epoch": progress.best_epoch,
        "parameters": count_parameters(variables["params"]),
        "synthetic": setup.data.synthetic,
        "device": _devices(),
        "images_per_second": images / progress.step_seconds,
        "compile_seconds": progress.compile_seconds,
        "wall_seconds": progress.wall_seconds + time.perf_counter() - clock,
        "peak_host_bytes": peak_host_bytes(),
    }
    report = render_report(
        title=workdir.resolve().name,
        notices=_notices(setup.data),
        config=flatten(setup.config.to_dict()),
        results=results,
        history=progress.history,
        samples=splits["test"],
        detections=detections,
        scores=test,
        batch=batch,
    )
    write_whole(workdir / REPORT, report)
    write_json(workdir / RESULTS, results)
    return results


def _notices(data: TrainingData) -> list[str]:
    notices = [synthetic.NOTICE] if data.synthetic else []
    if data.leaks:
        held_out, trained = data.leaks[0]
        notices.append(
            f"The given split leaks: {len(data.leaks)} held-out image(s) are also in training, "
            f"such as {held_out}, which is the same picture as {trained}."
        )
    return notices


def _first_batch(setup: Setup) -> Batch:
    plan = setup.order.plan(0)
    loaded = [setup.sources.load(index) for index in plan.indices.ravel()]
    sources = jax.tree.map(lambda *a: np.reshape(a, (*plan.indices.shape, *a[0].shape)), *loaded)
    return jax.device_get(jax.jit(augment, static_argnums=0)(setup.augmentation, sources, plan))


def _devices() -> str:
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
