"""The optimiser: YOLOv5's Nesterov SGD or Muon, with warm-up, decay, accumulation and EMA."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from stripjax.models.network import Variables
from stripjax.ops.control import choose
from stripjax.training.muon import orthogonalise
from stripjax.training.vectors import OFFSETS, Vectors, by_array, pack, unpack

SQUARES_DECAY = 0.99  # Adam's second beta


class Rates(NamedTuple):
    learning_rate: Array
    bias_rate: Array
    momentum: Array
    accumulation: Array  # batches to sum before an update


class OptimiserState(NamedTuple):
    momentum: Vectors
    squares: Vectors  # Adam's second moments, of the groups that it moves
    pending: Vectors  # the gradients summed since the last update
    pending_batches: Array
    updates: Array
    ema: Vectors  # of all the variables, running statistics included


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """The `optimiser` section of a config, and the run's length."""

    method: str
    learning_rate: float
    schedule: str
    final_fraction: float
    offset_fraction: float
    momentum: float
    weight_decay: float
    nominal_batch: int
    clip_norm: float
    warmup_epochs: float
    warmup_min_steps: int
    warmup_momentum: float
    warmup_bias_rate: float
    ema_decay: float
    ema_ramp: float
    batch_size: int
    epochs: int
    steps_per_epoch: int

    def rates(self, step: Array) -> Rates:
        warmup = max(round(self.warmup_epochs * self.steps_per_epoch), self.warmup_min_steps)
        done = step / (self.epochs * self.steps_per_epoch)
        if self.schedule == "yolov5":  # once warm-up is over, its rate lags an epoch behind
            epoch = step // self.steps_per_epoch
            epoch = jnp.maximum(epoch - 1, jnp.minimum(epoch, warmup // self.steps_per_epoch))
            done = epoch / self.epochs
        falling = optax.cosine_decay_schedule(self.learning_rate, 1, self.final_fraction)
        if self.schedule != "cosine":
            final = self.learning_rate * self.final_fraction
            falling = optax.linear_schedule(self.learning_rate, final, 1)
        rate = jnp.asarray(falling(done))
        warmth = jnp.minimum(step / warmup, 1) if warmup else jnp.ones(())

        def warm(start: float, end: float | Array) -> Array:
            return start + (end - start) * warmth

        return Rates(
            warm(0, rate),
            warm(self.warmup_bias_rate, rate),
            warm(self.warmup_momentum, self.momentum),
            jnp.maximum(1, jnp.round(warm(1, self.nominal_batch / self.batch_size))),
        )

    def _by_adam(self, group: str) -> bool:
        return self.method == "muon" and not group.endswith("kernel")

    def _descend(
        self, rates: Rates, variables: Variables, state: OptimiserState
    ) -> tuple[Vectors, OptimiserState]:
        """One step along the pending gradients: the packed variables, and the new moments."""
        accumulated = self.batch_size * max(1, round(self.nominal_batch / self.batch_size))
        gradients: Any = optax.clip_by_global_norm(self.clip_norm).update(state.pending, ())[0]
        values, momentum, squares = pack(variables), {}, {}
        for group, slope in gradients.items():
            kind, value = group.removeprefix(OFFSETS), values[group]
            rate = rates.bias_rate if kind == "bias" else rates.learning_rate
            if kind != group:  # at the full rate, offsets wander tens of pixels and learning stalls
                rate = rate * self.offset_fraction
            if self.method == "sgd" and kind == "kernel":
                slope += self.weight_decay * accumulated / self.nominal_batch * value
            if self._by_adam(group):
                adam = optax.scale_by_adam(self.momentum, SQUARES_DECAY)
                before = optax.ScaleByAdamState(
                    state.updates, state.momentum[group], state.squares[group]
                )
                step, (_, momentum[group], squares[group]) = adam.update(slope, before)
            else:
                nesterov = optax.trace(rates.momentum, nesterov=True)
                step, (momentum[group],) = nesterov.update(
                    slope, optax.TraceState(state.momentum[group])
                )
                if self.method == "muon":
                    step = by_array(orthogonalise, step, group, variables)
                    step += self.weight_decay * value
            values[group] = value - rate * step
        return values, state._replace(momentum=momentum, squares=squares)

    def init(self, variables: Variables) -> OptimiserState:
        """The state before the first step, from variables in host memory."""
        ema = pack(variables)
        weights = {group: ema[group] for group in ema if group not in variables}
        squares = {group: weights[group] for group in weights if self._by_adam(group)}
        zeros = jax.tree.map(np.zeros_like, (weights, squares, weights, np.int32(0), np.int32(0)))
        return OptimiserState(*zeros, ema=ema)  # type: ignore[misc]

    def update(
        self, step: Array, gradients: Vectors, variables: Variables, state: OptimiserState
    ) -> tuple[Variables, OptimiserState]:
        """Adds one batch's gradients, and moves the weights and their average if it is time to."""
        rates = self.rates(step)
        waiting = state._replace(
            pending=jax.tree.map(jnp.add, state.pending, gradients),
            pending_batches=state.pending_batches + 1,
        )

        def move() -> tuple[Variables, OptimiserState]:
            moved, updated = self._descend(rates, variables, waiting)
            updates = state.updates + 1
            decay = -self.ema_decay * jnp.expm1(-updates / self.ema_ramp)
            updated = updated._replace(
                pending=jax.tree.map(jnp.zeros_like, state.pending),
                pending_batches=jnp.zeros_like(state.pending_batches),
                updates=updates,
                ema=optax.incremental_update(moved, state.ema, 1 - decay),
            )
            return unpack(moved, variables), updated

        return choose(
            waiting.pending_batches >= rates.accumulation, move, lambda: (variables, waiting)
        )
