"""A whole run: check, train, score, report."""

import copy
import time
from collections.abc import Callable, Iterator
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
from stripjax.data.prepare import TrainingData, prepare
from stripjax.errors import TrainingError
from stripjax.files import read_json
from stripjax.training.capacity import advice
from stripjax.training.loop import Loop
from stripjax.training.memory import allocate_on_main_heap
from stripjax.training.results import conclude, data_notices, describe_devices
from stripjax.training.setup import Setup, check_batch_size
from stripjax.training.validation import HeldOut
from stripjax.training.workdir import RESULTS, as_begun, begun_split, claim, is_trained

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
    return train_on(prepare, config, Path(workdir).expanduser(), model)


def train_on(
    prepared: Callable[..., TrainingData],
    config: ConfigDict,
    workdir: Path,
    model: nn.Module | None,
) -> dict[str, Any]:
    """`train`, with a function like `prepare` to give the images."""
    started = time.perf_counter()
    if not cluster.joined:
        start_jax()
    with hosts.together():
        check(config)
    settings = flatten(config.to_dict())
    hosts.require_same({k: bool(v) if k in _PATHS else v for k, v in settings.items()})
    check_batch_size(config.batch_size)
    with ExitStack() as stack:
        home = workdir if hosts.is_first() else Path(stack.enter_context(TemporaryDirectory()))
        data = prepared(config.data, home, hosts.on_first(lambda: begun_split(workdir)))
        config = copy.deepcopy(config)
        config.update_from_flattened_dict(hosts.on_first(lambda: as_begun(workdir, config)))
        setup = Setup.build(config, data, model)
        hosts.on_first(lambda: stack.enter_context(claim(workdir, setup)))
        for notice in data_notices(data):
            say(notice)
        if results := hosts.on_first(lambda: is_trained(workdir) and read_json(workdir / RESULTS)):
            say(f"{workdir} is already trained")
            return results
        sizes = ", ".join(f"{len(samples)} {split}" for split, samples in data.splits.items())
        say(f"{sizes} images; {len(data.dataset.classes)} classes")
        if chosen := [f"{key}={setup.config[key]}".replace(" ", "") for key in automatic(config)]:
            say(f"Chosen for these images: {', '.join(chosen)}")
        if setup.config.tiles.size:
            order, tiling = setup.order, setup.tiling
            defective = order.images - order.clean
            say(
                f"Tiles of {tiling.height}x{tiling.width} px: each epoch has {defective} "
                f"with defects, and {order.clean} of {order.clean_pool} clean ones"
            )
        say(f"Training on {describe_devices()}; pipeline: {setup.pipeline.name}")
        with _explained(setup):
            loop = Loop(setup, workdir, started)
            detector = loop.run()
            clock = time.perf_counter()
            held_out = {"val": loop.validation, "test": HeldOut(data.splits["test"])}
            found = {name: images.detect(detector) for name, images in held_out.items()}
            return hosts.on_first(lambda: conclude(setup, workdir, loop, found, clock))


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
