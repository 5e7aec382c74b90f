"""Affine maps of the plane, as 3x3 matrices that act on (x, y, 1)."""

from functools import reduce

import jax.numpy as jnp
from jax import Array


def _matrix(top: list[Array | float], middle: list[Array | float]) -> Array:
    return jnp.array([top, middle, [0.0, 0.0, 1.0]], jnp.float32)


def shift(xy: Array) -> Array:
    return _matrix([1.0, 0.0, xy[0]], [0.0, 1.0, xy[1]])


def stretch(xy: Array) -> Array:
    return _matrix([xy[0], 0.0, 0.0], [0.0, xy[1], 0.0])


def turn(degrees: Array) -> Array:
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    return _matrix([cos, -sin, 0.0], [sin, cos, 0.0])


def transpose(wanted: Array) -> Array:
    """Swaps x and y if `wanted`."""
    swap = wanted.astype(jnp.float32)
    return _matrix([1 - swap, swap, 0.0], [swap, 1 - swap, 0.0])


def chain(*maps: Array) -> Array:
    """The map that applies the given ones from first to last."""
    # Sums of products, not matrix products, which GPUs round to 10 bits.
    return reduce(lambda first, then: (then[:, :, None] * first[None]).sum(1), maps)


def invert(matrix: Array) -> Array:
    (a, b, x), (c, d, y) = matrix[:2]
    det = a * d - b * c
    return _matrix(
        [d / det, -b / det, (b * y - d * x) / det], [-c / det, a / det, (c * x - a * y) / det]
    )
