"""Spreading a per-device function over all devices of all hosts, by `jit` or by `pmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from stripjax.ops.collectives import BATCH_AXIS

_WHOLE, _DIVIDED = PartitionSpec(), PartitionSpec(BATCH_AXIS)


class Parallel:
    """Runs a per-device function of (state, store, feed), dividing the feed and donating the state.

    The state, the store and the results are the same on every device. Each host passes only its
    own rows of the feed.
    """

    def __init__(self, function: Callable[..., Any], mode: str, devices: Sequence[Any]) -> None:
        devices = sorted(devices, key=lambda device: device.process_index)
        mesh = Mesh(np.array(devices), (BATCH_AXIS,))
        self._mode = mode
        self._function: Any
        if mode == "pmap":
            self._mesh = mesh.local_mesh  # pmap takes and gives each host's own arrays
            self._function = jax.pmap(
                function,
                BATCH_AXIS,
                in_axes=(None, None, 0),
                out_axes=None,
                devices=devices,
                donate_argnums=0,
            )
        else:
            self._mesh = mesh
            # With its checks on, shard_map would sum the gradients itself, which pmap does not.
            mapped = jax.shard_map(
                function,
                mesh=mesh,
                in_specs=(_WHOLE, _WHOLE, _DIVIDED),
                out_specs=_WHOLE,
                check_vma=False,
            )
            self._function = jax.jit(mapped, donate_argnums=0)

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        sharding = NamedSharding(self._mesh, spec)
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        # Across hosts, device_put would send every array to every host to compare them.
        return jax.make_array_from_process_local_data(sharding, tree)

    def replicate(self, tree: Any) -> Any:
        """Puts host arrays on every device. Each host must pass the same values."""
        return self._place(tree, _WHOLE)

    def _divide(self, feed: Any) -> Any:
        if self._mode == "pmap":
            feed = jax.tree.map(lambda a: a.reshape(self._mesh.size, -1, *a.shape[1:]), feed)
        return self._place(feed, _DIVIDED)

    def compile(self, state: Any, store: Any, feed: Any) -> jax.stages.Compiled:
        """Compiles now, not at the first call. The result is only for looking at."""
        return self._function.lower(state, store, self._divide(feed)).compile()

    def __call__(self, state: Any, store: Any, feed: Any) -> Any:
        return self._function(state, store, self._divide(feed))
