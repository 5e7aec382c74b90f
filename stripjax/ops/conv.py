"""Convolutions on (B, H, W, C) arrays, with (height, width, in, out) kernels.

Padding is always size // 2 on both sides, as in PyTorch: `SAME` differs from it at stride 2.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from stripjax.ops import winograd
from stripjax.ops.forms import textbook
from stripjax.runtime import on_cpu

# At stride 2, XLA's gradient on a CPU allocates 9 bytes for each input value, and past 64 MB
# every page of that is mapped afresh at every step.
_MANY_VALUES = 2**26 // 9

Operands = tuple[Array, Array]


def conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    """A dense convolution with an odd kernel, in the dtype of `x`."""
    kernel, (_, height, width, inputs) = kernel.astype(x.dtype), x.shape
    if textbook.value:
        return _plain(x, kernel, stride)
    if kernel.shape[:2] == (1, 1) and stride == 1:
        product = _narrowing if on_cpu() and kernel.shape[3] < inputs else jnp.matmul
        return product(x.reshape(-1, inputs), kernel[0, 0]).reshape(*x.shape[:-1], -1)
    halves = kernel.shape[:2] == (3, 3) and stride == 2 and height % 2 == width % 2 == 0
    if halves and on_cpu() and x.size > _MANY_VALUES:
        return _halving(x, kernel)
    if kernel.shape[:2] == (3, 3) and stride == 1 and on_cpu() and winograd.suits(x, kernel):
        return _tiled(x, kernel)
    return _plain(x, kernel, stride)


def _plain(
    x: Array, kernel: Array, stride: int, padding: list[tuple[int, int]] | None = None
) -> Array:
    padding = padding or [(size // 2, size // 2) for size in kernel.shape[:2]]
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _with_gradient(
    forward: Callable[[Array, Array], Array], backward: Callable[[Operands, Array], Operands]
) -> Callable[[Array, Array], Array]:
    function = jax.custom_vjp(lambda x, kernel: forward(x, kernel))
    function.defvjp(lambda x, kernel: (forward(x, kernel), (x, kernel)), backward)
    return function


def _narrowing_gradient(operands: Operands, dy: Array) -> Operands:
    """Eigen transposes its first operand value by value, so that must be the narrower one."""
    x, matrix = operands
    turned = lax.dot_general(dy, x, (((0,), (0,)), ((), ())))
    return dy @ matrix.T, lax.optimization_barrier(turned).T  # or XLA would swap them back


def _halving_gradient(operands: Operands, dy: Array) -> Operands:
    """The input's even and odd rows are each a convolution of `dy`, for two columns at once."""
    x, kernel = operands
    left, middle, right = jnp.unstack(kernel.swapaxes(2, 3), axis=1)
    here, after = (jnp.concatenate(p, -1) for p in ((middle, right), (jnp.zeros_like(left), left)))
    taps = jnp.stack([here, after], axis=1)
    even = _plain(dy, taps[1:2], 1, [(0, 0), (0, 1)])
    odd = _plain(dy, taps[::-2], 1, [(0, 1), (0, 1)])
    (dkernel,) = jax.linear_transpose(lambda k: _plain(x, k, 2), kernel)(dy)
    return jnp.stack([even, odd], axis=2).reshape(x.shape), dkernel


_narrowing = _with_gradient(jnp.matmul, _narrowing_gradient)
_halving = _with_gradient(partial(_plain, stride=2), _halving_gradient)
_tiled = _with_gradient(winograd.conv, winograd.gradients)


def quantise_kernel(kernel: Array, block: int = 32) -> Array:
    """Rounds a 1x1 kernel to 8-bit integers times one scale per `block` input channels.

    This is DSConv's split (Nascimento et al., 2019): the integer kernel (IK) and its scales (KDS).
    The gradient passes straight through the rounding.
    """
    inputs, outputs = kernel.shape[2:]
    padded = jnp.pad(kernel[0, 0], ((0, -inputs % block), (0, 0)))
    blocks = padded.reshape(-1, block, outputs)
    scales = jnp.maximum(abs(blocks).max(1, keepdims=True), 1e-12) / 127
    rounded = (jnp.round(blocks / scales) * scales).reshape(-1, outputs)[:inputs]
    return kernel + lax.stop_gradient(rounded[None, None] - kernel)
