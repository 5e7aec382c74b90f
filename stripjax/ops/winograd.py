"""A 3x3 convolution and its gradients by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

Each 4x4 tile of the output takes 36 products for a pair of channels, in place of 144. Tiles and
kernels are taken to their values at six points in each direction, multiplied there, and taken back.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_TILE, _WINDOW = 4, 6
_POINTS = (0, 1, -1, 0.5, -2)  # and infinity
# Below any of these, the transforms cost more than the products save.
_MIN_CHANNELS, _MIN_SIDE, _MIN_PIXELS = 64, 7, 512

# `with allowed(False)` traces plain convolutions, for code that reads the trace.
allowed = jax.make_user_context(True)


def _powers(count: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_OF_TILE, _OF_KERNEL = _powers(_TILE), _powers(3)
_OF_WINDOW = np.linalg.inv(_powers(_WINDOW)).T


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int = 0) -> Array:
    """`matrix` times the parts, stacked on `axis`. One loop of sums beats so thin a product."""
    shape = [-1 if i == axis else 1 for i in range(parts[0].ndim + 1)]
    terms = [
        jnp.asarray(column.reshape(shape), part.dtype) * jnp.expand_dims(part, axis)
        for column, part in zip(matrix.T, parts, strict=True)
    ]
    return lax.optimization_barrier(sum(terms[1:], terms[0]))  # or XLA would repeat the sums


def _count(x: Array) -> tuple[int, int]:
    return -(-x.shape[1] // _TILE), -(-x.shape[2] // _TILE)


def _spread(matrix: np.ndarray, x: Array) -> Array:
    """(36, tiles, channels), from each tile of `x` or from the window around it."""
    (batch, height, width, channels), (down, across) = x.shape, _count(x)
    size = matrix.shape[1]
    edge = (size - _TILE) // 2
    sides = [
        (edge, _TILE * (n + edge) - edge - old) for n, old in ((down, height), (across, width))
    ]
    x = lax.optimization_barrier(jnp.pad(x, ((0, 0), *sides, (0, 0))))
    x = x.reshape(batch, down + edge, _TILE, across + edge, _TILE, channels)
    places = [divmod(i, _TILE) for i in range(size)]
    x = _mix(matrix, [x[:, first : first + down, row] for first, row in places])
    x = _mix(matrix, [x[:, :, :, first : first + across, column] for first, column in places])
    return x.reshape(_WINDOW**2, -1, channels)


def _both_ways(matrix: np.ndarray, x: Array) -> Array:
    """Mixes the first two axes, and swaps them."""
    return _mix(matrix, jnp.unstack(_mix(matrix, jnp.unstack(x)), axis=1))


def _convolve(windows: Array, kernel: Array, like: Array) -> Array:
    (batch, height, width, _), (down, across) = like.shape, _count(like)
    y = windows @ _both_ways(_OF_KERNEL, kernel).reshape(-1, *kernel.shape[2:])
    y = y.reshape(_WINDOW, _WINDOW, batch, down, across, -1)
    y = _mix(_OF_TILE.T, jnp.unstack(_mix(_OF_TILE.T, jnp.unstack(y), 4)), 2)
    return y.reshape(batch, _TILE * down, _TILE * across, -1)[:, :height, :width]


def suits(x: Array, kernel: Array) -> bool:
    """Whether this form is the faster one on a CPU. In 16 bits it would round too much."""
    return (
        allowed.value
        and x.dtype.itemsize > 2
        and min(kernel.shape[2:]) >= _MIN_CHANNELS
        and min(x.shape[1:3]) >= _MIN_SIDE
        and x.size >= _MIN_PIXELS * x.shape[3]
    )


@jax.jit
def conv(x: Array, kernel: Array) -> Array:
    return _convolve(_spread(_OF_WINDOW, x), kernel, x)


@jax.jit
def gradients(operands: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """The input's convolves `dy` with the turned kernel. The kernel's needs the same windows."""
    x, kernel = operands
    windows = _spread(_OF_WINDOW, dy)
    products = jnp.einsum("pti,pto->pio", _spread(_OF_TILE, x), windows)
    turned = _both_ways(_OF_KERNEL.T, products.reshape(_WINDOW, _WINDOW, *kernel.shape[2:]))
    return _convolve(windows, kernel[::-1, ::-1].swapaxes(2, 3), x), turned[::-1, ::-1]
