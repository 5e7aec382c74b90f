"""The blocks that keep a level's resolution: stages and pooling pyramids."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stripjax.twin.attention import ATTENTION
from stripjax.twin.conv import Conv, GhostConv, Separable


class Bottleneck(nn.Module):
    def __init__(self, channels: int, residual: bool) -> None:
        super().__init__()
        self.mix = Conv(channels, channels)
        self.spatial = Conv(channels, channels, 3)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.spatial(self.mix(x))
        return x + y if self.residual else y


class C3(nn.Module):
    """With `separable`, this is CSBL."""

    def __init__(
        self, inputs: int, outputs: int, depth: int, residual: bool, separable: bool
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.main = Conv(inputs, half)
        self.units = [f"{'separable' if separable else 'bottleneck'}{i}" for i in range(depth)]
        for name in self.units:
            self.add_module(name, Separable(half) if separable else Bottleneck(half, residual))
        self.bypass = Conv(inputs, half)
        self.out = Conv(2 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.main(x)
        for name in self.units:
            y = getattr(self, name)(y)
        return self.out(torch.cat([y, self.bypass(x)], 1))


class CG2(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mix = Conv(inputs, outputs)
        self.main = GhostConv(outputs, outputs)
        self.bypass = GhostConv(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.main(self.mix(x)) + self.bypass(x)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        if inputs != outputs:
            self.mix = Conv(inputs, outputs)
        for i in range(depth):
            self.add_module(f"spatial{i}", Conv(outputs, outputs, 3))

    def forward(self, x: Tensor) -> Tensor:
        for name, layer in self.named_children():
            x = layer(x) if name == "mix" else x + layer(x)
        return x


class DarknetStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        for i in range(depth):
            self.add_module(f"reduce{i}", Conv(outputs if i else inputs, outputs // 2))
            self.add_module(f"spatial{i}", Conv(outputs // 2, outputs, 3))
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        layers = list(self.children())
        for reduce, spatial in zip(layers[::2], layers[1::2], strict=True):
            y = spatial(reduce(x))
            x = x + y if self.residual else y
        return x


class ELAN(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        half, self.depth = outputs // 2, depth
        self.bypass, self.main = Conv(inputs, half), Conv(inputs, half)
        for i in range(depth):
            self.add_module(f"spatial{i}", Conv(half, half, 3))
        self.out = Conv((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.bypass(x), self.main(x)]
        for i in range(self.depth):
            parts.append(getattr(self, f"spatial{i}")(parts[-1]))
        return self.out(torch.cat(parts, 1))


def stage(kind: str, inputs: int, outputs: int, depth: int, residual: bool) -> nn.Module:
    if kind == "residual":
        return Residual(inputs, outputs, depth)
    if kind == "cg2":
        return CG2(inputs, outputs)
    return C3(inputs, outputs, depth, residual, separable=kind == "csbl")


def _pool(x: Tensor, size: int = 5) -> Tensor:
    return F.max_pool2d(x, size, 1, size // 2)


class SPPF(nn.Module):
    """With `extended`, this is SPPF_A."""

    def __init__(self, channels: int, extended: bool) -> None:
        super().__init__()
        half = channels // 2
        self.reduce = Conv(channels, half)
        self.out = Conv((6 if extended else 4) * half, channels)
        self.extended = extended

    def forward(self, x: Tensor) -> Tensor:
        scales = [self.reduce(x)]
        for _ in range(3):
            scales.append(_pool(scales[-1]))
        if self.extended:
            scales.append(_pool(torch.cat([scales[1], scales[3]], 1)))
        return self.out(torch.cat(scales, 1))


class SPPCSP(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.reduce = Conv(channels, half)
        self.merge = Conv(4 * half, half)
        self.bypass = Conv(channels, half)
        self.out = Conv(2 * half, half)

    def forward(self, x: Tensor) -> Tensor:
        y = self.reduce(x)
        y = self.merge(torch.cat([y, *(_pool(y, size) for size in (5, 9, 13))], 1))
        return self.out(torch.cat([y, self.bypass(x)], 1))


class ATPF(nn.Module):
    def __init__(self, channels: int, attention: str) -> None:
        super().__init__()
        half = channels // 2
        self.reduce = Conv(channels, half)
        self.merge = Conv(4 * half, half)
        self.bypass = Conv(channels, half)
        self.attention = ATTENTION[attention](2 * half)
        self.out = Conv(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.reduce(x)
        y = self.merge(torch.cat([y, *(_pool(y, size) for size in (5, 9, 13))], 1))
        return self.out(self.attention(torch.cat([y, self.bypass(x)], 1)))
