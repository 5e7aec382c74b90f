"""The training step, written for one device. `Parallel` spreads it over all of them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict

from stripjax.data.augment import Batch
from stripjax.models.network import Variables, network_input
from stripjax.nn.conv import BatchNorm
from stripjax.ops.collectives import BATCH_AXIS, device_count, sum_over_devices
from stripjax.ops.control import choose
from stripjax.training.aligned_loss import AlignedLoss
from stripjax.training.loss import AnchorLoss
from stripjax.training.optimiser import Optimiser, OptimiserState
from stripjax.training.vectors import pack, unpack


class State(NamedTuple):
    """Everything that a step changes."""

    step: Array
    variables: Variables
    optimiser: OptimiserState
    anchors: Any  # (levels, 3, 2) in pixels, or None for the anchor-free head

    @property
    def averaged(self) -> Variables:
        """The weights to evaluate."""
        return unpack(self.optimiser.ema, self.variables)


class Outcome(NamedTuple):
    terms: Array  # the batch's loss, by its `TERMS`
    applied: Array  # false if something was not finite, and the batch was skipped


@dataclasses.dataclass(frozen=True)
class Step:
    """A pure function from (state, store, feed) to the next state and the batch's outcome."""

    model: nn.Module
    finish_batch: Callable[[Any, Any], Batch]
    loss: AnchorLoss | AlignedLoss
    optimiser: Optimiser
    precision: str
    channels: int  # that the model is given
    synchronised: bool  # batch norm covers the global batch, not each device's share

    @classmethod
    def from_config(
        cls,
        config: ConfigDict,
        model: nn.Module,
        finish_batch: Callable[[Any, Any], Batch],
        steps_per_epoch: int,
        channels: int,
    ) -> "Step":
        loss = (
            AlignedLoss(**config.anchor_free)
            if config.model.head == "anchor_free"
            else AnchorLoss(**config.loss, max_ratio=config.anchors.max_ratio)
        )
        optimiser = Optimiser(
            **config.optimiser,
            batch_size=config.batch_size,
            epochs=config.epochs,
            steps_per_epoch=steps_per_epoch,
        )
        return cls(
            model, finish_batch, loss, optimiser, config.precision, channels, config.sync_batch_norm
        )

    def init(self, variables: Variables, anchors: Any) -> State:
        """The state before the first step, in host memory."""
        step: Any = np.zeros((), np.int32)
        return State(step, variables, self.optimiser.init(variables), anchors)

    def _direct_norms(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        """Tells each batch norm, ours or Flax's in a user's module, which images to cover."""
        layer = context.module if context.method_name == "__call__" else None
        if isinstance(layer, BatchNorm):
            kwargs = {**kwargs, "synchronised": self.synchronised}
        elif isinstance(layer, nn.BatchNorm) and self.synchronised and device_count() > 1:
            object.__setattr__(layer, "axis_name", BATCH_AXIS)
        return call(*args, **kwargs)

    def gradients(self, state: State, batch: Batch) -> tuple[Any, Array, Variables]:
        """The global batch's raw gradients and loss terms, and the new running statistics."""
        images = network_input(batch.images, self.precision)
        images = jnp.broadcast_to(images, (*images.shape[:3], self.channels))

        def objective(params: Any) -> tuple[Array, tuple[Array, Any]]:
            variables = {**state.variables, "params": params}
            with nn.intercept_methods(self._direct_norms):
                levels, statistics = self.model.apply(
                    variables, images, train=True, mutable=["batch_stats"]
                )
            terms = self.loss(levels, batch, state.anchors)
            return terms.sum() * len(images) * device_count(), (terms, statistics)

        differentiate = jax.grad(objective, has_aux=True)
        gradients, (terms, statistics) = differentiate(state.variables["params"])
        if self.synchronised:
            return *sum_over_devices((gradients, terms)), statistics
        shares = jax.tree.map(lambda array: array / device_count(), statistics)
        return sum_over_devices((gradients, terms, shares))

    def advance(
        self, state: State, gradients: Any, terms: Array, statistics: Variables
    ) -> tuple[State, Outcome]:
        """The rest of the step, given what `gradients` returns."""
        slopes, fresh = pack({"params": gradients}), {**state.variables, **statistics}
        # All three are the same on every device, so every device decides alike.
        applied = jnp.isfinite(optax.tree.norm((slopes, terms), squared=True))
        applied &= jnp.isfinite(optax.tree.sum(pack(statistics)))
        variables, optimiser = choose(
            applied,
            lambda: self.optimiser.update(state.step, slopes, fresh, state.optimiser),
            lambda: (state.variables, state.optimiser),
        )
        return State(state.step + 1, variables, optimiser, state.anchors), Outcome(terms, applied)

    def __call__(self, state: State, store: Any, feed: Any) -> tuple[State, Outcome]:
        return self.advance(state, *self.gradients(state, self.finish_batch(store, feed)))
