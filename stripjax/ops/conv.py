"""Convolutions on (B, H, W, C) arrays, with (height, width, in, out) kernels.

Padding is always size // 2 on both sides, as in PyTorch: `SAME` differs from it at stride 2.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from stripjax.ops.layout import unfold
from stripjax.ops.norm import per_channel, widen


def conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    """A dense convolution with an odd kernel, in the dtype of `x`."""
    kernel = kernel.astype(x.dtype)
    if kernel.shape[:2] == (1, 1) and stride == 1:
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)
    padding = [(size // 2, size // 2) for size in kernel.shape[:2]]
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@jax.custom_vjp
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


def _backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size = kernel.shape[0]
    padded = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))

    def tap_gradient(_: None, tap: Array) -> tuple[None, Array]:
        shift = lax.dynamic_slice(padded, (0, tap // size, tap % size, 0), x.shape)
        return None, (widen(shift) * widen(dy)).sum((0, 1, 2))

    # Unrolled, the CPU compiler would hold all the shifted copies in memory at once.
    unroll = jax.default_backend() != "cpu"
    _, taps = lax.scan(tap_gradient, None, jnp.arange(size * size), unroll=unroll)
    dkernel = taps.reshape(kernel.shape).astype(kernel.dtype)
    return depthwise_conv(dy, kernel[::-1, ::-1]), dkernel


depthwise_conv.defvjp(_forward, _backward)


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
