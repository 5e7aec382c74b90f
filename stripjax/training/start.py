"""Where a run starts: its latest checkpoint, the `init_from` model, or random weights."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.experimental import multihost_utils

from stripjax import hosts
from stripjax.console import say
from stripjax.models.network import Variables
from stripjax.training.anchors import fit_anchors, given_anchors
from stripjax.training.checkpoints import Checkpoints
from stripjax.training.pretrained import load_pretrained, locate
from stripjax.training.progress import Progress, Snapshot
from stripjax.training.setup import Setup


def start(setup: Setup, checkpoints: Checkpoints) -> Snapshot:
    """The first host decides and sends the result to the others, which need no workdir."""
    initialise = jax.jit(setup.random_variables)
    seed, anchors = np.uint32(setup.config.seed), given_anchors(setup.config)
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), initialise.eval_shape(seed))
    blank = setup.step.init(zeros, anchors)
    snapshot = Snapshot(blank, blank.variables, Progress())
    with hosts.together():
        if hosts.is_first():
            if restored := checkpoints.restore(snapshot):
                snapshot = restored
                say(f"Resuming {position(snapshot.progress, setup.order.steps_per_epoch)}")
            else:
                snapshot = _begin(setup, lambda: initialise(seed), anchors, zeros)
    state, best = multihost_utils.broadcast_one_to_all((snapshot.state, snapshot.best))
    progress = hosts.on_first(lambda: dataclasses.asdict(snapshot.progress))
    return Snapshot(state, best, Progress(**progress))


def position(progress: Progress, steps_per_epoch: int) -> str:
    if progress.steps or not progress.history:
        return f"in epoch {progress.epoch}, after step {progress.steps} of {steps_per_epoch}"
    return f"after epoch {len(progress.history)}"


def _begin(setup: Setup, initialise: Any, anchors: np.ndarray | None, like: Variables) -> Snapshot:
    config, progress = setup.config, Progress()
    loaded: dict[str, np.ndarray] = {}
    if config.init_from:
        path = locate(config.init_from)
        loaded, head_anchors, progress.inherited = load_pretrained(path, setup, like)
        anchors = anchors if head_anchors is None else head_anchors
    if anchors is not None and config.anchors.fit:
        samples, shape = setup.sources.samples, setup.augmentation.shape
        fitted, coverage = fit_anchors(
            samples, shape, anchors, config.anchors.max_ratio, config.seed
        )
        action = "Kept the" if np.array_equal(fitted, anchors) else "Fitted new"
        say(f"{action} anchors, which cover {coverage:.1%} of the training boxes")
        anchors = fitted
    clock = time.perf_counter()
    variables = jax.device_get(initialise())
    progress.compile_seconds = time.perf_counter() - clock
    variables = unflatten_dict(flatten_dict(variables, sep="/") | loaded, sep="/")
    return Snapshot(setup.step.init(variables, anchors), variables, progress)
