"""Convolution blocks."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from stripjax.ops import norm
from stripjax.ops.conv import conv, quantise_kernel
from stripjax.ops.deform import deform_conv
from stripjax.ops.depthwise import strided_depthwise_conv
from stripjax.ops.layout import space_to_depth
from stripjax.ops.pooling import max_pool

STATISTICS_RATE = 0.03


def uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for kernels and biases: uniform in ±1/√fan_in."""

    def init(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        bound = 1 / math.sqrt(fan_in)
        return jax.random.uniform(key, (math.prod(shape),), dtype, -bound, bound).reshape(shape)

    return init


def _kernel(module: nn.Module, size: int, inputs: int, outputs: int) -> Array:
    return module.param("kernel", uniform(size * size * inputs), (size, size, inputs, outputs))


class BatchNorm(nn.Module):
    """Batch norm, then SiLU. The running variance is unbiased, as in PyTorch.

    The training step sets `synchronised`: whether the statistics cover all devices or only this.
    """

    silu: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool, synchronised: bool = True) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        var = self.variable("batch_stats", "var", jnp.ones, shape)
        if not train:
            return norm.normalise(x, mean.value, var.value, scale, bias, self.silu)
        y, batch_mean, batch_var = norm.batch_norm(x, scale, bias, self.silu, synchronised)
        if not self.is_initializing():
            count = norm.sample_count(x, synchronised)
            mean.value += STATISTICS_RATE * (batch_mean - mean.value)
            var.value += STATISTICS_RATE * (batch_var * (count / max(count - 1, 1)) - var.value)
        return y


class Linear(nn.Module):
    """A convolution with no normalisation or activation."""

    features: int
    size: int = 1
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = conv(x, _kernel(self, self.size, x.shape[-1], self.features))
        if not self.use_bias:
            return y
        bias = self.param("bias", uniform(self.size**2 * x.shape[-1]), (self.features,))
        return y + norm.per_channel(bias, y).astype(y.dtype)


class Conv(nn.Module):
    """Convolution, batch norm and SiLU."""

    features: int
    size: int = 1
    stride: int = 1
    silu: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = conv(x, _kernel(self, self.size, x.shape[-1], self.features), self.stride)
        return BatchNorm(self.silu, name="norm")(y, train)


class DepthwiseConv(nn.Module):
    """Depthwise convolution, batch norm and SiLU."""

    size: int
    stride: int = 1
    silu: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = strided_depthwise_conv(x, _kernel(self, self.size, 1, x.shape[-1]), self.stride)
        return BatchNorm(self.silu, name="norm")(y, train)


class ImageConv(nn.Module):
    """A `Conv` of the image. Like `Stem`, it takes a grey one as one channel."""

    features: int
    channels: int
    size: int
    stride: int
    silu: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return self.convolve(x, train)

    @nn.nowrap
    def convolve(self, x: Array, train: bool) -> Array:
        """For subclasses: `parity` would take `super().__call__` for a layer of its own."""
        kernel = _kernel(self, self.size, self.channels, self.features)
        y = conv(x, kernel.sum(2, keepdims=True) if x.shape[-1] == 1 else kernel, self.stride)
        return BatchNorm(self.silu, name="norm")(y, train)


class Stem(nn.Module):
    """Halves the image by a 6x6 convolution at stride 2, or by Focus: space-to-depth and a 3x3.

    The two are one operation with differently ordered kernels, and both are computed as Focus.
    A patch stem quarters the image: space-to-depth twice and a 3x3, which sees 12x12 pixels.
    A three-channel stem takes a grey image as one channel, with the result of its three copies.
    """

    features: int
    channels: int
    kind: str = "conv"

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        pixels = 16 if self.kind == "patch" else 4
        if self.kind == "conv":
            kernel = _kernel(self, 6, self.channels, self.features)
            kernel = kernel.reshape(3, 2, 3, 2, -1).swapaxes(1, 2)
        else:
            kernel = _kernel(self, 3, pixels * self.channels, self.features)
        kernel = kernel.reshape(3, 3, pixels, self.channels, self.features)
        if x.shape[-1] == 1:
            kernel = kernel.sum(3)
        x = space_to_depth(space_to_depth(x) if self.kind == "patch" else x)
        y = conv(x, kernel.reshape(3, 3, -1, self.features))
        return BatchNorm(name="norm")(y, train)


class GhostConv(nn.Module):
    """Half the features by `Conv`, the rest by a depthwise 5x5 of those (Han et al., 2020)."""

    features: int
    size: int = 1
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = Conv(self.features // 2, self.size, self.stride, name="primary")(x, train)
        return jnp.concatenate([y, DepthwiseConv(5, name="ghost")(y, train)], axis=-1)


class DeformableConv(nn.Module):
    """DCNv2, batch norm and SiLU. Offsets start at zero and masks at one half."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        taps = self.size**2
        fields = nn.Conv(
            3 * taps,
            (self.size, self.size),
            self.stride,
            padding=self.size // 2,
            kernel_init=nn.initializers.zeros,
            dtype=x.dtype,
            name="offsets",
        )(x)
        offsets, mask = fields[..., : 2 * taps], nn.sigmoid(fields[..., 2 * taps :])
        kernel = _kernel(self, self.size, x.shape[-1], self.features)
        return BatchNorm(name="norm")(deform_conv(x, offsets, mask, kernel, self.stride), train)


class SeparableConv(nn.Module):
    """2SConv: a depthwise 3x3, the sum of three scales, and a 1x1 with an 8-bit kernel."""

    features: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = DepthwiseConv(3, name="depthwise")(x, train)
        pooled = max_pool(x, 3)
        x = x + pooled + max_pool(pooled, 3)  # two 3x3 pools make the 5x5
        y = conv(x, quantise_kernel(_kernel(self, 1, x.shape[-1], self.features)))
        return BatchNorm(name="norm")(y, train)
