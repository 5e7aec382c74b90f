"""ResNet's stem and basic blocks."""

import torch.nn.functional as F
from torch import Tensor, nn

from stripjax.twin.conv import Conv


class ResNetStem(Conv):
    def __init__(self, inputs: int, outputs: int, size: int = 7) -> None:
        super().__init__(inputs, outputs, size, 2, silu=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(super().forward(x).relu(), 3, 2, 1)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = Conv(inputs, outputs, 3, stride, silu=False)
        self.second = Conv(outputs, outputs, 3, silu=False)
        reshapes = (inputs, stride) != (outputs, 1)
        self.shortcut = Conv(inputs, outputs, 1, stride, silu=False) if reshapes else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x).relu())
        return (y + (self.shortcut(x) if self.shortcut else x)).relu()


class ResNetStage(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, depth: int, stride: int) -> None:
        super().__init__()
        self.block0 = BasicBlock(inputs, outputs, stride)
        for i in range(1, depth):
            self.add_module(f"block{i}", BasicBlock(outputs, outputs, 1))
