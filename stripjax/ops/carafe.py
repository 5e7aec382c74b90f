"""Content-aware reassembly of features (Wang et al., CARAFE, 2019)."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from stripjax.ops.layout import depth_to_space, unfold
from stripjax.ops.norm import widen


def carafe(x: Array, logits: Array) -> Array:
    """Doubles the size of `x`; each new pixel mixes the neighbourhood of its source pixel.

    Args:
        x: (B, H, W, C).
        logits: (B, H, W, taps * 4), ordered (tap, row, column) as `pixel_shuffle` reads them.
            The taps are a row-major square, and a softmax over them gives the weights.
    """
    b, h, w, c = x.shape
    logits = logits.reshape(b, h, w, -1, 4)
    weights = jax.nn.softmax(widen(logits), axis=3).astype(x.dtype)
    neighbours = jnp.stack(unfold(x, math.isqrt(logits.shape[3])), axis=3)
    mixed = jnp.einsum("bhwts,bhwtc->bhwsc", weights, neighbours)
    return depth_to_space(mixed.reshape(b, h, w, 4 * c))
