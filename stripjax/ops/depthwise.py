"""Depthwise convolution, padded by size // 2."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stripjax.ops.forms import textbook
from stripjax.ops.layout import unfold
from stripjax.ops.norm import per_channel, widen
from stripjax.runtime import on_cpu

_BAND = 14  # rows summed at once in the kernel's gradient; longer sums are not vectorised


def strided_depthwise_conv(x: Array, kernel: Array, stride: int) -> Array:
    """`depthwise_conv` at every `stride`th pixel. Forwards, XLA computes no others."""
    if textbook.value:
        padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            x, kernel, (stride, stride), padding, None, None, layout, x.shape[-1]
        )
    y = depthwise_conv(x, kernel)
    return lax.slice(y, (0, 0, 0, 0), y.shape, (1, stride, stride, 1)) if stride > 1 else y


@jax.custom_vjp
@jax.jit
def depthwise_conv(x: Array, kernel: Array) -> Array:
    """Convolves each channel with its own plane of a (size, size, 1, C) kernel, at stride 1.

    A sum of shifted slices: XLA's grouped convolution is tens of times slower on a CPU.
    """
    taps = kernel.reshape(-1, kernel.shape[-1])
    shifts = unfold(x, kernel.shape[0])
    terms = [widen(shift) * per_channel(taps[i], x) for i, shift in enumerate(shifts)]
    return sum(terms[1:], terms[0]).astype(x.dtype)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return depthwise_conv(x, kernel), (x, kernel)


@jax.jit
def _backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size, (batch, height, width, channels) = kernel.shape[0], x.shape
    bands = -(-height // _BAND)
    rows = -(-height // bands)
    spare, reach = bands * rows - height, size // 2
    x = jnp.pad(x, ((0, 0), (0, spare), (0, 0), (0, 0)))
    padded = jnp.pad(dy, ((0, 0), (reach, reach + spare), (reach, reach), (0, 0)))

    def add(left: list[Array], right: list[Array]) -> list[Array]:
        return [a + b for a, b in zip(left, right, strict=True)]

    def column_of_taps(_: None, j: Array) -> tuple[None, Array]:
        shifts = [
            lax.dynamic_slice(padded, (0, i, j, 0), x.shape, allow_negative_indices=False)
            for i in range(size)
        ]
        shape = batch, bands, rows, width, channels
        products = [(widen(shift) * widen(x)).reshape(shape) for shift in shifts]
        # One short reduction with several results is one vectorised loop that stores no product.
        sums = lax.reduce(products, [np.zeros((), products[0].dtype)] * size, add, (2,))
        return None, jnp.stack([partial.sum((0, 1, 2)) for partial in sums])

    _, taps = lax.scan(column_of_taps, None, jnp.arange(size), unroll=not on_cpu())
    dkernel = taps.swapaxes(0, 1)[::-1, ::-1, None].astype(kernel.dtype)
    return depthwise_conv(dy, kernel[::-1, ::-1]), dkernel


depthwise_conv.defvjp(_forward, _backward)
