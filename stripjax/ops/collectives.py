"""Reductions over the devices that share a batch."""

from jax import lax

BATCH_AXIS = "batch"


def device_count() -> int:
    """The devices on `BATCH_AXIS`, or 1 outside `shard_map` and `pmap`."""
    try:
        return lax.axis_size(BATCH_AXIS)
    except NameError:
        return 1


def sum_over_devices[Tree](tree: Tree) -> Tree:
    return lax.psum(tree, BATCH_AXIS) if device_count() > 1 else tree
