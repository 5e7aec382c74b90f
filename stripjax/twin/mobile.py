"""The depthwise blocks of MobileNetV3, GhostNet and ShuffleNetV2."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stripjax.models.inverted_tables import Unit
from stripjax.twin.conv import Conv


def _pointwise(inputs: int, outputs: int) -> Conv:
    return Conv(inputs, outputs, silu=False)


def _depthwise(channels: int, size: int, stride: int = 1) -> Conv:
    return Conv(channels, channels, size, stride, groups=channels, silu=False)


def hard_sigmoid(x: Tensor) -> Tensor:
    return F.relu6(x + 3) / 6  # the gradient of F.hardsigmoid has only float32's precision


class HardGate(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(channels, hidden, 1)
        self.expand = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * hard_sigmoid(self.expand(self.reduce(F.adaptive_avg_pool2d(x, 1)).relu()))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, unit: Unit) -> None:
        super().__init__()
        self.widen = _pointwise(inputs, unit.hidden) if unit.hidden != inputs else None
        self.spatial = _depthwise(unit.hidden, unit.size, unit.stride)
        self.gate = HardGate(unit.hidden, unit.gate) if unit.gate else None
        self.narrow = _pointwise(unit.hidden, unit.features)
        self.activate = F.hardswish if unit.hard_swish else F.relu
        self.residual = (inputs, 1) == (unit.features, unit.stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.activate(self.widen(x)) if self.widen else x
        y = self.activate(self.spatial(y))
        y = self.narrow(self.gate(y) if self.gate else y)
        return x + y if self.residual else y


class Ghost(nn.Module):
    def __init__(self, inputs: int, outputs: int, relu: bool) -> None:
        super().__init__()
        self.primary = _pointwise(inputs, outputs // 2)
        self.ghost = _depthwise(outputs // 2, 3)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        halves = []
        for layer in self.children():
            halves.append(x := layer(x).relu() if self.relu else layer(x))
        return torch.cat(halves, 1)


class GhostBottleneck(nn.Module):
    def __init__(self, inputs: int, unit: Unit) -> None:
        super().__init__()
        self.widen = Ghost(inputs, unit.hidden, relu=True)
        self.spatial = _depthwise(unit.hidden, unit.size, 2) if unit.stride == 2 else None
        self.gate = HardGate(unit.hidden, unit.gate) if unit.gate else None
        self.narrow = Ghost(unit.hidden, unit.features, relu=False)
        self.reshapes = (inputs, 1) != (unit.features, unit.stride)
        if self.reshapes:
            self.skip_spatial = _depthwise(inputs, unit.size, unit.stride)
            self.skip = _pointwise(inputs, unit.features)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in filter(None, (self.widen, self.spatial, self.gate, self.narrow)):
            y = layer(y)
        return y + (self.skip(self.skip_spatial(x)) if self.reshapes else x)


class ShuffleUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        half, self.splits = outputs // 2, stride == 1
        if not self.splits:
            self.skip_spatial = _depthwise(inputs, 3, stride)
            self.skip = _pointwise(inputs, half)
        self.mix = _pointwise(half if self.splits else inputs, half)
        self.spatial = _depthwise(half, 3, stride)
        self.out = _pointwise(half, half)

    def forward(self, x: Tensor) -> Tensor:
        kept, x = x.chunk(2, 1) if self.splits else (self.skip(self.skip_spatial(x)).relu(), x)
        y = self.out(self.spatial(self.mix(x).relu())).relu()
        return F.channel_shuffle(torch.cat([kept, y], 1), 2)
