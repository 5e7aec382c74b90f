"""Reductions over the devices that share a batch."""

from typing import TypeVar

from jax import lax

Tree = TypeVar("Tree")

BATCH_AXIS = "batch"


def device_count() -> int:
    """The devices on `BATCH_AXIS`, or 1 outside `shard_map` and `pmap`."""
    try:
        return lax.axis_size(BATCH_AXIS)
    except NameError:
        return 1


def sum_over_devices(tree: Tree) -> Tree:
    return lax.psum(tree, BATCH_AXIS) if device_count() > 1 else tree
