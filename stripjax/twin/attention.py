"""Gates over channels and positions."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stripjax.twin.conv import Norm


class ChannelMLP(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(1, channels // 16)
        self.reduce = nn.Conv2d(channels, hidden, 1, bias=False)
        self.expand = nn.Conv2d(hidden, channels, 1, bias=False)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.expand(F.relu(self.reduce(pooled)))


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = ChannelMLP(channels)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.channel(F.adaptive_avg_pool2d(x, 1)).sigmoid()


class CBAM(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = ChannelMLP(channels)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        logits = self.channel(F.adaptive_avg_pool2d(x, 1)) + self.channel(x.amax((2, 3), True))
        x = x * logits.sigmoid()
        maps = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        return x * self.spatial(maps).sigmoid()


class ECA(nn.Conv2d):
    """A convolution along the channels' means, wider for more channels."""

    def __init__(self, channels: int) -> None:
        size = int((math.log2(channels) + 1) / 2) | 1
        super().__init__(1, 1, (1, size), padding=(0, size // 2), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        logits = super().forward(x.mean((2, 3))[:, None, None])
        return x * logits.flatten(1)[..., None, None].sigmoid()


class CoordinateAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(8, channels // 32)
        self.reduce = nn.Conv2d(channels, hidden, 1, bias=False)
        self.norm = Norm(hidden, silu=False)
        self.rows = nn.Conv2d(hidden, channels, 1)
        self.columns = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        profiles = torch.cat([x.mean(3), x.mean(2)], 2)[..., None]
        hidden = F.hardswish(self.norm(self.reduce(profiles)))
        rows, columns = hidden.split(list(x.shape[2:]), 2)
        return x * self.rows(rows).sigmoid() * self.columns(columns).sigmoid().transpose(2, 3)


ATTENTION = {"ca": CoordinateAttention, "se": SqueezeExcite, "cbam": CBAM, "eca": ECA}
