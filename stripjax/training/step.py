"""The training step: written for one device, and spread over all of them by `jit` or `pmap`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from stripjax.data.augment import Batch
from stripjax.models.network import Variables, network_input
from stripjax.ops.collectives import BATCH_AXIS, device_count, sum_over_devices
from stripjax.training.loss import LossSettings, loss_terms
from stripjax.training.optimiser import Optimiser, OptimiserState


class State(NamedTuple):
    """Everything that a step changes, and so everything that a checkpoint needs."""

    step: Array
    variables: Variables
    optimiser: OptimiserState
    anchors: Array  # (3, 3, 2) in pixels


@dataclasses.dataclass(frozen=True)
class Step:
    """A pure function from (state, store, feed) to the next state and the batch's loss terms."""

    model: nn.Module
    finish_batch: Callable[[Any, Any], Batch]
    loss: LossSettings
    optimiser: Optimiser
    precision: str
    channels: int  # that the model is given

    def init(self, key: Array, anchors: Array, shape: tuple[int, int]) -> State:
        images = jnp.zeros((1, *shape, self.channels))
        variables = dict(self.model.init(key, images, train=False))
        return State(jnp.zeros((), jnp.int32), variables, self.optimiser.init(variables), anchors)

    def gradients(self, state: State, batch: Batch) -> tuple[Any, Array, Variables]:
        """The global batch's raw gradients and loss terms, and variables with new statistics."""
        images = network_input(batch.images, self.precision)
        images = jnp.broadcast_to(images, (*images.shape[:3], self.channels))

        def objective(params: Any) -> tuple[Array, tuple[Array, Any]]:
            variables = {**state.variables, "params": params}
            levels, changed = self.model.apply(
                variables, images, train=True, mutable=["batch_stats"]
            )
            terms = loss_terms(self.loss, levels, batch, state.anchors)
            return terms.sum() * len(images) * device_count(), (terms, changed)

        gradients, (terms, changed) = jax.grad(objective, has_aux=True)(state.variables["params"])
        gradients, terms = sum_over_devices((gradients, terms))
        return gradients, terms, {**state.variables, **changed}

    def __call__(self, state: State, store: Any, feed: Any) -> tuple[State, Array]:
        gradients, terms, variables = self.gradients(state, self.finish_batch(store, feed))
        variables, optimiser = self.optimiser.update(
            state.step, gradients, variables, state.optimiser
        )
        return State(state.step + 1, variables, optimiser, state.anchors), terms


class Parallel:
    """Runs a per-device function of (state, store, feed), dividing the feed and donating the state.

    The state, the store and the results are the same on every device.
    """

    def __init__(self, function: Callable[..., Any], mode: str, devices: Sequence[Any]) -> None:
        self._mode, self._count = mode, len(devices)
        self._mesh = Mesh(np.array(devices), (BATCH_AXIS,))
        self._function: Any
        if mode == "pmap":
            self._function = jax.pmap(
                function,
                BATCH_AXIS,
                in_axes=(None, None, 0),
                out_axes=None,
                devices=devices,
                donate_argnums=0,
            )
        else:
            whole, divided = PartitionSpec(), PartitionSpec(BATCH_AXIS)
            # With its checks on, shard_map would sum the gradients itself, which pmap does not.
            mapped = jax.shard_map(
                function,
                mesh=self._mesh,
                in_specs=(whole, whole, divided),
                out_specs=whole,
                check_vma=False,
            )
            self._function = jax.jit(mapped, donate_argnums=0)

    def replicate(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

    def _divide(self, feed: Any) -> Any:
        if self._mode == "pmap":
            feed = jax.tree.map(lambda a: a.reshape(self._count, -1, *a.shape[1:]), feed)
        return jax.device_put(feed, NamedSharding(self._mesh, PartitionSpec(BATCH_AXIS)))

    def compile(self, state: Any, store: Any, feed: Any) -> int:
        """Compiles now, not at the first call, and returns all devices' working memory in bytes."""
        compiled = self._function.lower(state, store, self._divide(feed)).compile()
        return compiled.memory_analysis().temp_size_in_bytes * self._count

    def __call__(self, state: Any, store: Any, feed: Any) -> Any:
        return self._function(state, store, self._divide(feed))
