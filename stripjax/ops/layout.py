"""Moving values between space and channels. Arrays are (batch, height, width, channels)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from stripjax.ops.forms import textbook


def space_to_depth(x: Array) -> Array:
    """Folds each 2x2 block into channels, ordered (row, column, channel)."""
    b, h, w, c = x.shape
    blocks = x.reshape(b, h // 2, 2, w // 2, 2, c)
    return blocks.swapaxes(2, 3).reshape(b, h // 2, w // 2, 4 * c)


def upsample_nearest(x: Array, factor: int) -> Array:
    b, h, w, c = x.shape
    if textbook.value:
        return jax.image.resize(x, (b, h * factor, w * factor, c), "nearest")
    copies = jnp.broadcast_to(x[:, :, None, :, None], (b, h, factor, w, factor, c))
    return copies.reshape(b, h * factor, w * factor, c)


def unfold(x: Array, size: int) -> list[Array]:
    """The size² shifted copies of zero-padded `x` that a window sees, in row-major order."""
    _, h, w, _ = x.shape
    pad = (size // 2, size // 2)
    padded = jnp.pad(x, ((0, 0), pad, pad, (0, 0)))
    return [
        lax.slice(padded, (0, i, j, 0), (x.shape[0], i + h, j + w, x.shape[3]))
        for i in range(size)
        for j in range(size)
    ]
