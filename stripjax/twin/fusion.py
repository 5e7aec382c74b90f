"""The blocks that bring levels together."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stripjax.twin.conv import Conv


class Carafe(nn.Module):
    """Doubles the resolution. Each new pixel is a predicted blend of 5x5 source pixels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.compress = Conv(channels, 64)
        self.encode = Conv(64, 4 * 25, 3, silu=False)

    def kernels(self, x: Tensor) -> Tensor:
        """(B, 25, 2H, 2W), with the taps row by row."""
        return F.pixel_shuffle(self.encode(self.compress(x)), 2).softmax(1)

    def forward(self, x: Tensor) -> Tensor:
        images, channels, height, width = x.shape
        kernels = self.kernels(x).reshape(images, 25, height, 2, width, 2)
        patches = F.unfold(x, 5, padding=2).view(images, channels, 25, height, width)
        blended = torch.einsum("bcthw,bthiwj->bchiwj", patches, kernels)
        return blended.reshape(images, channels, 2 * height, 2 * width)


class Concat(nn.Module):
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(inputs), 1)


class Weighted(nn.Module):
    """BiFPN's fast normalised fusion, as a sum or as a concatenation."""

    def __init__(self, count: int, summed: bool) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(count))
        self.summed = summed

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        weights = F.relu(self.weights)
        shares = weights / (weights.sum() + 1e-4)
        parts = [share * x for share, x in zip(shares, inputs, strict=True)]
        return sum(parts[1:], parts[0]) if self.summed else torch.cat(parts, 1)


class ASFF(nn.Module):
    """Blends the three levels, pixel by pixel, at the resolution of `level`; 0 is the finest."""

    def __init__(self, widths: Sequence[int], level: int) -> None:
        super().__init__()
        self.level = level
        width = widths[level]
        for source in range(3):
            if source != level:
                size, stride = (3, 2) if source < level else (1, 1)
                self.add_module(f"resize{source}", Conv(widths[source], width, size, stride))
            self.add_module(f"cue{source}", Conv(width, 16))
        self.weigh = nn.Conv2d(3 * 16, 3, 1)
        self.out = Conv(width, width, 3)

    def _resized(self, x: Tensor, source: int) -> Tensor:
        if source == self.level:
            return x
        if source == self.level - 2:
            x = F.max_pool2d(x, 3, 2, 1)
        x = getattr(self, f"resize{source}")(x)
        if source > self.level:
            x = F.interpolate(x, scale_factor=2 ** (source - self.level))
        return x

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        aligned = [self._resized(x, source) for source, x in enumerate(levels)]
        cues = [getattr(self, f"cue{source}")(x) for source, x in enumerate(aligned)]
        a, b, c = self.weigh(torch.cat(cues, 1)).softmax(1).split(1, 1)
        return self.out(a * aligned[0] + b * aligned[1] + c * aligned[2])
