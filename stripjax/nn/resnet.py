"""ResNet's stem and basic blocks (He et al., 2016), which public ImageNet weights fit."""

import flax.linen as nn
from jax import Array

from stripjax.nn.conv import BatchNorm, Conv, uniform
from stripjax.ops.conv import conv
from stripjax.ops.pooling import max_pool


class ResNetStem(nn.Module):
    """Quarters the image: a 7x7 at stride 2, batch norm, ReLU and a max-pool.

    Like `Stem`, it takes a grey image as one channel, with the result of its three copies.
    """

    features: int
    channels: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        shape = (7, 7, self.channels, self.features)
        kernel = self.param("kernel", uniform(7 * 7 * self.channels), shape)
        y = conv(x, kernel.sum(2, keepdims=True) if x.shape[-1] == 1 else kernel, 2)
        y = BatchNorm(silu=False, name="norm")(y, train)
        return nn.relu(max_pool(y, 3, 2))  # the two commute, and this order is less work


class BasicBlock(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = nn.relu(Conv(self.features, 3, self.stride, silu=False, name="first")(x, train))
        y = Conv(self.features, 3, silu=False, name="second")(y, train)
        if self.stride > 1 or x.shape[-1] != self.features:
            x = Conv(self.features, 1, self.stride, silu=False, name="shortcut")(x, train)
        return nn.relu(x + y)


class ResNetStage(nn.Module):
    """`depth` basic blocks, of which the first has the stride."""

    features: int
    depth: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for i in range(self.depth):
            x = BasicBlock(self.features, 1 if i else self.stride, name=f"block{i}")(x, train)
        return x
