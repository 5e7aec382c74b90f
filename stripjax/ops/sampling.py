"""Bilinear sampling by gather."""

import jax.numpy as jnp
from jax import Array


def sample_bilinear(x: Array, rows: Array, columns: Array, gain: Array | float = 1.0) -> Array:
    """Reads (B, H, W, C) at fractional (B, ...) pixel indices, times `gain`; outside is zero."""
    b, h, w, c = x.shape
    pixels = jnp.asarray(x).reshape(b * h * w, c)
    first = (jnp.arange(b) * h * w).reshape((b,) + (1,) * (rows.ndim - 1))
    top, left = jnp.floor(rows), jnp.floor(columns)
    corners = []
    for row, row_weight in ((top, 1 - (rows - top)), (top + 1, rows - top)):
        for column, column_weight in ((left, 1 - (columns - left)), (left + 1, columns - left)):
            inside = (row >= 0) & (row < h) & (column >= 0) & (column < w)
            weight = jnp.where(inside, row_weight * column_weight * gain, 0)
            index = first + jnp.where(inside, row.astype(int) * w + column.astype(int), 0)
            corners.append(pixels.at[index].get(mode="promise_in_bounds") * weight[..., None])
    return sum(corners[1:], corners[0])
