"""ResNet's stem and basic blocks (He et al., 2016), which public ImageNet weights fit."""

import flax.linen as nn
from jax import Array

from stripjax.nn.conv import Conv, ImageConv
from stripjax.ops.pooling import max_pool


class ResNetStem(ImageConv):
    """Quarters the image: a convolution at stride 2, batch norm, ReLU and a max-pool."""

    size: int = 7
    stride: int = 2
    silu: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        # The pool and the ReLU commute, and this order is less work.
        return nn.relu(max_pool(self.convolve(x, train), 3, 2))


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
