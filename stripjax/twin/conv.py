"""Convolutions, each with its batch norm and activation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import deform_conv2d


class Norm(nn.BatchNorm2d):
    """Batch norm with YOLOv5's constants, then SiLU."""

    def __init__(self, channels: int, silu: bool = True) -> None:
        super().__init__(channels, eps=1e-3, momentum=0.03)
        self.silu = silu

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        return F.silu(x) if self.silu else x


class Conv(nn.Conv2d):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int = 1,
        stride: int = 1,
        groups: int = 1,
        silu: bool = True,
    ) -> None:
        super().__init__(inputs, outputs, size, stride, (size - 1) // 2, groups=groups, bias=False)
        self.norm = Norm(outputs, silu)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(super().forward(x))


class Focus(Conv):
    """Space-to-depth by 2, `times` over, channels ordered (row, column, colour); then a 3x3."""

    def __init__(self, inputs: int, outputs: int, times: int = 1) -> None:
        super().__init__(4**times * inputs, outputs, 3)
        self.times = times

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(self.times):
            x = torch.cat([x[..., row::2, column::2] for row in (0, 1) for column in (0, 1)], 1)
        return super().forward(x)


class GhostConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.primary = Conv(inputs, half, size, stride)
        self.ghost = Conv(half, half, 5, groups=half)

    def forward(self, x: Tensor) -> Tensor:
        x = self.primary(x)
        return torch.cat([x, self.ghost(x)], 1)


class DeformConv(Conv):
    """DCNv2. `offsets` predicts (dy, dx) for each tap, then a mask for each."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        super().__init__(inputs, outputs, size, stride)
        self.offsets = nn.Conv2d(inputs, 3 * size**2, size, stride, size // 2)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        taps = self.weight[0, 0].numel()
        shifts, mask = self.offsets(x).split([2 * taps, taps], 1)
        x, shifts, mask = (part.to(self.weight.dtype) for part in (x, shifts, mask.sigmoid()))
        with torch.autocast(x.device.type, enabled=False):  # torchvision has no bfloat16 kernel
            sampled = deform_conv2d(
                x, shifts, self.weight, None, self.stride, self.padding, mask=mask
            )
        return self.norm(sampled)


def in_steps(weight: Tensor) -> tuple[Tensor, Tensor]:
    """A kernel in units of its scales, and those: one for each output and 32 input channels."""
    peaks = [block.abs().amax(1, keepdim=True).expand_as(block) for block in weight.split(32, 1)]
    scales = (torch.cat(peaks, 1) / 127).clamp(min=torch.finfo(weight.dtype).tiny)
    return weight / scales, scales


class Separable(nn.Conv2d):
    """2SConv: a depthwise 3x3 summed over three scales, then a 1x1 with an 8-bit kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 1, bias=False)
        self.depthwise = Conv(channels, channels, 3, groups=channels)
        self.norm = Norm(channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.depthwise(x)
        y = y + F.max_pool2d(y, 3, 1, 1) + F.max_pool2d(y, 5, 1, 2)
        steps, scales = in_steps(self.weight.detach())
        straight_through = self.weight + (steps.round() * scales - self.weight).detach()
        return self.norm(F.conv2d(y, straight_through))
