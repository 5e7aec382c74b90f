"""Comparing the loss, its gradients and a few steps of training."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import torch
from ml_collections import ConfigDict

from stripjax import twin
from stripjax.data.augment import Batch
from stripjax.parity.comparison import Comparison, Difference, as_array
from stripjax.parity.inputs import scaled
from stripjax.parity.modules import Pair, torch_gradients
from stripjax.training.step import Step

_STEPS_PER_EPOCH = 2
_NUDGE = 1e-15  # of each weight: its last few bits
_DRIFT = 1e-10  # once a nudge moves the loss this much, rounding alone may soon break the limit


def condensed(config: ConfigDict, steps: int) -> ConfigDict:
    """The recipe with warm-up, accumulation, decay and averaging all fitted into `steps`."""
    config = copy.deepcopy(config)
    config.epochs = max(1, -(-steps // _STEPS_PER_EPOCH))
    section = config.optimiser
    section.warmup_epochs, section.warmup_min_steps = 0, max(1, steps // 3)
    section.nominal_batch = min(section.nominal_batch, 2 * config.batch_size)
    section.ema_ramp = min(section.ema_ramp, max(1, steps // 2))
    return config


def _train_twin(
    pair: Pair,
    optimiser: twin.Optimiser,
    config: ConfigDict,
    anchors: Any,
    batches: Sequence[Batch],
) -> Iterator[np.ndarray]:
    """Yields each batch's loss terms, between its backward pass and its update."""
    tensor = pair.precision.tensor
    for batch in batches:
        rows = np.nonzero(batch.valid)
        labels = batch.labels[rows].astype(int)
        targets = twin.Targets(tensor(rows[0]), tensor(batch.boxes[rows]), tensor(labels))
        images = scaled(batch, config.model.channels, pair.precision.stored)
        levels = pair.run_torch(optimiser.network, [images])
        if anchors is None:
            terms = twin.aligned_loss_terms(levels, targets, config.anchor_free)
        else:
            max_ratio = config.anchors.max_ratio
            terms = twin.loss_terms(levels, targets, tensor(anchors), config.loss, max_ratio)
        (terms.sum() * config.batch_size).backward()
        yield as_array(terms)
        optimiser.step()


def compare_training(
    pair: Pair,
    config: ConfigDict,
    anchors: Any,
    batches: Sequence[Batch],
    steps: int,
    into: Comparison,
) -> None:
    """Runs the two halves of the real training step, to see the gradients between them."""
    precision, channels = pair.precision, batches[0].images.shape[-1]
    step = Step.from_config(config, pair.ours, lambda _, batch: batch, _STEPS_PER_EPOCH, channels)
    step = dataclasses.replace(step, precision=precision.computed)
    gradients, advance = precision.jit(step.gradients), jax.jit(step.advance)
    state = precision.arrays(step.init(jax.device_get(pair.variables), anchors))
    anchors = state.anchors
    theirs = twin.Optimiser(pair.torch_copy(train=True), config, _STEPS_PER_EPOCH)

    def add(part: str, name: str, a: Any, b: Any) -> None:
        into.differences.append(Difference.between(precision.name, part, name, a, b))

    losses: list[float] = []
    for their_terms in _train_twin(pair, theirs, config, anchors, batches):
        slopes, terms, statistics = gradients(state, precision.arrays(batches[len(losses)]))
        if not losses:
            for name, a, b in zip(step.loss.TERMS, as_array(terms), their_terms, strict=True):
                add("loss", name, a, b)
            their_slopes = torch_gradients(theirs.network)
            pair.compare_trees("gradients", {"params": slopes}, their_slopes, into)
        if not steps:
            return
        losses.append(their_terms.sum())
        add("curve", f"step {len(losses)}", as_array(terms).sum(), losses[-1])
        state, _ = advance(state, slopes, terms, statistics)
    first = len(into.differences) - steps
    pair.compare_trees("weights", state.variables, theirs.network.state_dict(), into)
    average = theirs.average.module.state_dict()
    pair.compare_trees("weights", jax.device_get(state).averaged, average, into, prefix="averaged ")

    if precision.name == "float64" and not all(found.passed for found in into.differences[first:]):
        nudged = twin.Optimiser(_nudged(pair.torch_copy(train=True)), config, _STEPS_PER_EPOCH)
        for done, again in enumerate(_train_twin(pair, nudged, config, anchors, batches)):
            if abs(again.sum() - losses[done]) > _DRIFT * losses[done]:
                later = into.differences[first + done :]
                into.differences[first + done :] = [
                    dataclasses.replace(found, limited=False) for found in later
                ]
                into.note(
                    f"This run is chaotic: at step {done + 1}, PyTorch drifts from itself if its "
                    "weights' last bits are changed. From there on no limit applies."
                )
                return


@torch.no_grad()
def _nudged(module: torch.nn.Module) -> torch.nn.Module:
    rng = np.random.default_rng(0)
    for parameter in module.parameters():
        parameter.mul_(parameter.new_tensor(1 + _NUDGE * rng.normal(size=parameter.shape)))
    return module
