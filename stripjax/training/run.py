"""A whole run: check, train, score, report."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from stripjax import cluster, hosts, runtime
from stripjax.config import automatic, check, flatten
from stripjax.console import say
from stripjax.data import synthetic
from stripjax.data.prepare import TrainingData, prepare
from stripjax.errors import TrainingError
from stripjax.evaluation.report import render_report
from stripjax.evaluation.scores import score
from stripjax.files import read_json, write_json, write_whole
from stripjax.inference.detections import Detections
from stripjax.training.capacity import advice
from stripjax.training.loop import Loop
from stripjax.training.memory import allocate_on_main_heap, peak_host_bytes
from stripjax.training.setup import Setup, check_batch_size
from stripjax.training.validation import HeldOut
from stripjax.training.workdir import REPORT, RESULTS, begun_split, claim, is_trained

_PATHS = ("data.path", "data.splits", "init_from")  # which may differ between hosts


def start_jax(*where: Any) -> None:
    """Makes the settings that must come before JAX starts, and passes `where` to `cluster.join`."""
    allocate_on_main_heap()
    runtime.configure()
    cluster.join(*where)


def train(
    config: ConfigDict, workdir: str | Path, model: nn.Module | None = None
) -> dict[str, Any]:
    """Trains, or resumes training, in `workdir`, and returns the contents of its `results.json`.

    With several hosts, call it on each.

    Args:
        config: from `load_config`, with your changes.
        workdir: the folder for everything that the run writes.
        model: your own Flax module, in place of the network that `config.model` describes. It is
            called as `model(images, train=...)` and returns what `Network` does.

    Raises:
        InputError: the config, data or workdir cannot be used.
        TrainingError: the run diverged, ran out of memory or disk, or lost a host.
        KeyboardInterrupt, SystemExit: Ctrl-C or SIGTERM stopped the run, and it is saved.
    """
    started = time.perf_counter()
    workdir = Path(workdir).expanduser()
    if not cluster.joined:
        start_jax()
    with hosts.together():
        check(config)
    settings = flatten(config.to_dict())
    hosts.require_same({k: bool(v) if k in _PATHS else v for k, v in settings.items()})
    check_batch_size(config.batch_size)
    with ExitStack() as stack:
        home = workdir if hosts.is_first() else Path(stack.enter_context(TemporaryDirectory()))
        data = prepare(config.data, home, hosts.on_first(lambda: begun_split(workdir)))
        setup = Setup.build(config, data, model)
        hosts.on_first(lambda: stack.enter_context(claim(workdir, setup)))
        for notice in _notices(data):
            say(notice)
        if results := hosts.on_first(lambda: is_trained(workdir) and read_json(workdir / RESULTS)):
            say(f"{workdir} is already trained")
            return results
        sizes = ", ".join(f"{len(samples)} {split}" for split, samples in data.splits.items())
        say(f"{sizes} images; {len(data.dataset.classes)} classes")
        if chosen := [f"{key}={setup.config[key]}".replace(" ", "") for key in automatic(config)]:
            say(f"Chosen for these images: {', '.join(chosen)}")
        say(f"Training on {_devices()}; pipeline: {setup.pipeline.name}")
        with _explained(setup):
            loop = Loop(setup, workdir, started)
            detector = loop.run()
            clock = time.perf_counter()
            held_out = {"val": loop.validation, "test": HeldOut(data.splits["test"])}
            found = {name: images.detect(detector) for name, images in held_out.items()}
            return hosts.on_first(lambda: _report(setup, workdir, loop, found, clock))


@contextmanager
def _explained(setup: Setup) -> Iterator[None]:
    """Puts XLA's failures in a user's terms."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
        if isinstance(error, MemoryError) or runtime.out_of_memory(error):
            remedies = advice(setup.config, setup.pipeline.name)
            raise TrainingError(f"out of device memory. {remedies}") from error
        if runtime.lost_contact(error):
            raise TrainingError(
                "lost contact with another host; run the same command on all of them to resume"
            ) from error
        raise


def _report(
    setup: Setup, workdir: Path, loop: Loop, found: dict[str, list[Detections]], since: float
) -> dict[str, Any]:
    progress, splits = loop.progress, setup.data.splits
    scores = {name: score(splits[name], found[name], setup.data.dataset.classes) for name in found}
    batch = setup.batch(0)
    images = progress.history[-1]["step"] * setup.config.batch_size
    results = {
        **{name: {"split": name, **scores[name].summary} for name in scores},
        "epochs": len(progress.history),
        "best_epoch": progress.best_epoch,
        "skipped_steps": sum(row["skipped_steps"] for row in progress.history),
        "parameters": loop.parameters,
        "synthetic": setup.data.synthetic,
        "leaked": [sample.name for sample in setup.data.leaked],
        "device": _devices(),
        "images_per_second": images / progress.step_seconds,
        "compile_seconds": progress.compile_seconds,
        "step_seconds": progress.step_seconds,
        "waiting_seconds": progress.waiting_seconds,
        "wall_seconds": progress.wall_seconds + time.perf_counter() - since,
        "peak_host_bytes": peak_host_bytes(),
    }
    notices = _notices(setup.data)
    if skipped := results["skipped_steps"]:
        notices.append(f"{skipped} step(s) were skipped: their loss or gradients were not finite.")
        say(notices[-1])
    report = render_report(
        title=workdir.resolve().name,
        notices=notices,
        config=flatten(setup.config.to_dict()),
        results=results,
        history=progress.history,
        samples=splits["test"],
        detections=found["test"],
        scores=scores["test"],
        batch=batch,
        window=setup.data.window,
    )
    write_whole(workdir / REPORT, report)
    write_json(workdir / RESULTS, results)
    return results


def _notices(data: TrainingData) -> list[str]:
    notices = [synthetic.NOTICE] if data.synthetic else []
    if data.leaked:
        notices.append(
            f"The given split leaks: {len(data.leaked)} image(s) are left out of training."
        )
    if data.window:
        notices.append("Values from {:g} to {:g} are read as black to white.".format(*data.window))
    return notices + data.warnings.digest()


def _devices() -> str:
    where = f" in {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{where}"
