"""YOLOv5's optimisation: grouped Nesterov SGD, warm-up, linear decay, accumulation and EMA."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from stripjax.models.network import Variables


class Rates(NamedTuple):
    learning_rate: Array
    bias_rate: Array
    momentum: Array
    accumulation: Array  # batches to sum before an update


class OptimiserState(NamedTuple):
    sgd: Any
    pending: Any  # the gradients summed since the last update
    pending_batches: Array
    updates: Array
    ema: Variables


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """The `optimiser` section of a config, and the run's length."""

    learning_rate: float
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
        epoch = step // self.steps_per_epoch
        # Once warm-up is over, YOLOv5's rate lags an epoch behind its schedule.
        epoch = jnp.maximum(epoch - 1, jnp.minimum(epoch, warmup // self.steps_per_epoch))
        final = self.learning_rate * self.final_fraction
        rate = jnp.asarray(optax.linear_schedule(self.learning_rate, final, self.epochs)(epoch))
        warmth = jnp.minimum(step / warmup, 1) if warmup else jnp.ones(())

        def warm(start: float, end: float | Array) -> Array:
            return start + (end - start) * warmth

        return Rates(
            warm(0, rate),
            warm(self.warmup_bias_rate, rate),
            warm(self.warmup_momentum, self.momentum),
            jnp.maximum(1, jnp.round(warm(1, self.nominal_batch / self.batch_size))),
        )

    def _sgd(self, rates: Rates) -> optax.GradientTransformation:
        accumulated = self.batch_size * max(1, round(self.nominal_batch / self.batch_size))
        decay = self.weight_decay * accumulated / self.nominal_batch

        def sgd(rate: Array) -> optax.GradientTransformation:
            return optax.sgd(rate, rates.momentum, nesterov=True)

        groups = {
            "bias": sgd(rates.bias_rate),
            "scale": sgd(rates.learning_rate),
            "other": optax.chain(optax.add_decayed_weights(decay), sgd(rates.learning_rate)),
        }

        def group(path: Any, _: Array) -> str:
            return path[-1].key if path[-1].key in groups else "other"

        # At the full rate, deformable offsets wander tens of pixels and learning stalls.
        def slow_offsets(path: Any, change: Array) -> Array:
            predicts_offsets = any(part.key == "offsets" for part in path)
            return change * self.offset_fraction if predicts_offsets else change

        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm),
            optax.partition(groups, lambda params: jax.tree.map_with_path(group, params)),
            optax.stateless(lambda changes, _: jax.tree.map_with_path(slow_offsets, changes)),
        )

    def init(self, variables: Variables) -> OptimiserState:
        params, zero = variables["params"], jnp.zeros((), jnp.int32)
        sgd = self._sgd(self.rates(zero)).init(params)
        return OptimiserState(sgd, jax.tree.map(jnp.zeros_like, params), zero, zero, variables)

    def update(
        self, step: Array, gradients: Any, variables: Variables, state: OptimiserState
    ) -> tuple[Variables, OptimiserState]:
        """Adds one batch's gradients, and moves the weights and their average if it is time to."""
        rates = self.rates(step)
        waiting = state._replace(
            pending=jax.tree.map(jnp.add, state.pending, gradients),
            pending_batches=state.pending_batches + 1,
        )
        changes, sgd = self._sgd(rates).update(waiting.pending, state.sgd, variables["params"])
        moved = {**variables, "params": optax.apply_updates(variables["params"], changes)}
        updates = state.updates + 1
        decay = -self.ema_decay * jnp.expm1(-updates / self.ema_ramp)
        ema: Any = optax.incremental_update(moved, state.ema, 1 - decay)
        cleared = jax.tree.map(jnp.zeros_like, (state.pending, state.pending_batches))
        updated = OptimiserState(sgd, cleared[0], cleared[1], updates, ema)
        # A select, not a branch: on a GPU a branch makes the host wait for the condition.
        due = waiting.pending_batches >= rates.accumulation
        return optax.tree.where(due, (moved, updated), (variables, waiting))
