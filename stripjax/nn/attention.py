"""Attention blocks. Each multiplies its input by gates between 0 and 1."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stripjax.nn.conv import BatchNorm, Linear, uniform
from stripjax.ops.conv import conv


class ChannelMixer(nn.Module):
    """The two-layer perceptron of SE and CBAM, narrowed 16 times."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        hidden = Linear(max(1, x.shape[-1] // 16), use_bias=False, name="reduce")(x)
        return Linear(x.shape[-1], use_bias=False, name="expand")(nn.relu(hidden))


class SqueezeExcite(nn.Module):
    """SE (Hu et al., 2018)."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return x * nn.sigmoid(ChannelMixer(name="channel")(x.mean((1, 2), keepdims=True)))


class EfficientChannelAttention(nn.Module):
    """ECA (Wang et al., 2020): a short convolution along the channels' means."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        size = int((math.log2(x.shape[-1]) + 1) / 2) | 1
        kernel = self.param("kernel", uniform(size), (1, size, 1, 1))
        logits = conv(x.mean((1, 2))[:, None, :, None], kernel)
        return x * nn.sigmoid(logits).swapaxes(2, 3)


class CBAM(nn.Module):
    """A channel gate, then a spatial gate (Woo et al., 2018)."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        mixer = ChannelMixer(name="channel")
        logits = mixer(x.mean((1, 2), keepdims=True)) + mixer(x.max((1, 2), keepdims=True))
        x = x * nn.sigmoid(logits)
        summary = jnp.stack([x.mean(-1), x.max(-1)], axis=-1)
        return x * nn.sigmoid(Linear(1, 7, use_bias=False, name="spatial")(summary))


class CoordinateAttention(nn.Module):
    """Gates for each row and each column (Hou et al., 2021)."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        _, height, _, channels = x.shape
        strips = jnp.concatenate([x.mean(2), x.mean(1)], axis=1)[:, :, None]
        hidden = Linear(max(8, channels // 32), use_bias=False, name="reduce")(strips)
        hidden = nn.hard_swish(BatchNorm(silu=False, name="norm")(hidden, train))
        rows = nn.sigmoid(Linear(channels, name="rows")(hidden[:, :height]))
        columns = nn.sigmoid(Linear(channels, name="columns")(hidden[:, height:]))
        return x * rows * columns.swapaxes(1, 2)


ATTENTIONS: dict[str, type[nn.Module]] = {
    "ca": CoordinateAttention,
    "se": SqueezeExcite,
    "cbam": CBAM,
    "eca": EfficientChannelAttention,
}
