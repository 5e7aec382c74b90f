"""Max-pooling."""

from functools import partial, reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from stripjax.ops.forms import textbook


@partial(jax.jit, static_argnames=("size", "stride"))
def max_pool(x: Array, size: int, stride: int = 1) -> Array:
    """Pools (B, H, W, C) over odd square windows, padded by size // 2 on every side.

    Rows and then columns are reduced as maxima of shifted slices, whose gradient is much cheaper
    than that of `reduce_window`. Tied values share the gradient.
    """
    if textbook.value:  # jax2onnx drops explicit padding, and SAME is another at stride 2
        pooled = nn.max_pool(x, window_shape=(size, size), strides=(1, 1), padding="SAME")
        return lax.slice(pooled, (0, 0, 0, 0), x.shape, (1, stride, stride, 1))
    for axis in (1, 2):
        length = x.shape[axis]
        padding = [(size // 2, size // 2) if a == axis else (0, 0) for a in range(4)]
        padded = jnp.pad(x, padding, constant_values=-jnp.inf)
        shifts = [lax.slice_in_dim(padded, i, i + length, stride, axis) for i in range(size)]
        x = reduce(jnp.maximum, shifts)
    return x


def pool_pairs(x: Array, stride: int) -> Array:
    """Pools over 2x2 windows, without padding."""
    if textbook.value:
        return nn.max_pool(x, window_shape=(2, 2), strides=(stride, stride), padding="VALID")
    for axis in (1, 2):
        pair = (lax.slice_in_dim(x, i, x.shape[axis] - 1 + i, stride, axis) for i in (0, 1))
        x = jnp.maximum(*pair)
    return x
