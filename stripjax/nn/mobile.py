"""The depthwise blocks of MobileNetV3, GhostNet and ShuffleNetV2."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stripjax.nn.conv import Conv, DepthwiseConv, Linear


class HardGate(nn.Module):
    """Squeeze-and-excitation as MobileNetV3 has it: with biases and a hard sigmoid."""

    hidden: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = nn.relu(Linear(self.hidden, name="reduce")(x.mean((1, 2), keepdims=True)))
        return x * nn.hard_sigmoid(Linear(x.shape[-1], name="expand")(y))


class _Inverted(nn.Module):
    size: int
    hidden: int
    features: int
    stride: int
    gate: int
    hard_swish: bool


class InvertedResidual(_Inverted):
    """Widens, filters each channel and narrows again (Howard et al., 2019)."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        activate = nn.hard_swish if self.hard_swish else nn.relu
        y = x
        if self.hidden != x.shape[-1]:
            y = activate(Conv(self.hidden, silu=False, name="widen")(y, train))
        y = activate(DepthwiseConv(self.size, self.stride, False, name="spatial")(y, train))
        if self.gate:
            y = HardGate(self.gate, name="gate")(y)
        y = Conv(self.features, silu=False, name="narrow")(y, train)
        return x + y if self.stride == 1 and x.shape == y.shape else y


class Ghost(nn.Module):
    """GhostNet's own module: a 1x1 and a depthwise 3x3 of it, each with a ReLU or neither."""

    features: int
    relu: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        def activate(y: Array) -> Array:
            return nn.relu(y) if self.relu else y

        y = activate(Conv(self.features // 2, silu=False, name="primary")(x, train))
        cheap = activate(DepthwiseConv(3, silu=False, name="ghost")(y, train))
        return jnp.concatenate([y, cheap], axis=-1)


class GhostBottleneck(_Inverted):
    """An inverted bottleneck of two `Ghost`s, always with a shortcut (Han et al., 2020)."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = Ghost(self.hidden, True, name="widen")(x, train)
        if self.stride > 1:
            y = DepthwiseConv(self.size, self.stride, False, name="spatial")(y, train)
        if self.gate:
            y = HardGate(self.gate, name="gate")(y)
        y = Ghost(self.features, False, name="narrow")(y, train)
        if self.stride > 1 or x.shape != y.shape:
            x = DepthwiseConv(self.size, self.stride, False, name="skip_spatial")(x, train)
            x = Conv(self.features, silu=False, name="skip")(x, train)
        return x + y


class ShuffleUnit(nn.Module):
    """Works on half the channels, or at stride 2 on all, and interleaves (Ma et al., 2018)."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        half = self.features // 2
        if self.stride == 1:
            kept, x = x[..., :half], x[..., half:]
        else:
            kept = DepthwiseConv(3, self.stride, False, name="skip_spatial")(x, train)
            kept = nn.relu(Conv(half, silu=False, name="skip")(kept, train))
        y = nn.relu(Conv(half, silu=False, name="mix")(x, train))
        y = DepthwiseConv(3, self.stride, False, name="spatial")(y, train)
        y = nn.relu(Conv(half, silu=False, name="out")(y, train))
        return jnp.stack([kept, y], axis=-1).reshape(*y.shape[:-1], self.features)
