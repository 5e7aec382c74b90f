"""The heads and the whole network, under the layer names of the stored formats."""

import math

import torch
from torch import Tensor, nn

from stripjax.models.architecture import Architecture
from stripjax.twin.backbones import Backbone
from stripjax.twin.conv import Conv
from stripjax.twin.detect import BINS
from stripjax.twin.necks import NECKS


class Head(nn.Conv2d):
    """Gives (B, H, W, anchors, 5 + classes): x, y, width, height, objectness and classes."""

    def __init__(self, inputs: int, classes: int, stride: int) -> None:
        super().__init__(inputs, 3 * (5 + classes), 1)
        assert self.bias is not None
        with torch.no_grad():
            bias = self.bias.view(3, -1)
            bias[:, 4] += math.log(8 / (640 / stride) ** 2)
            bias[:, 5:] += math.log(0.6 / (classes - 0.99999))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).permute(0, 2, 3, 1).unflatten(3, (3, -1))


class FreeHead(nn.Conv2d):
    """Gives (B, 4 * BINS + classes, H, W): the four edges' distributions, then the classes."""

    def __init__(self, inputs: int, classes: int, depth: int) -> None:
        super().__init__(inputs, 4 * BINS + classes, 1)
        for i in range(depth):
            self.add_module(f"tower{i}", Conv(inputs, inputs, 3))
        assert self.bias is not None
        with torch.no_grad():
            self.bias[: 4 * BINS] = torch.arange(BINS).repeat(4) * -0.3
            self.bias[4 * BINS :] = -math.log(99)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.children():
            x = layer(x)
        return super().forward(x)


class Network(nn.Module):
    """Takes (B, channels, H, W) images from 0 to 1 to the head's outputs at each stride."""

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.backbone = Backbone(architecture)
        self.neck = NECKS[architecture.neck](architecture, self.backbone.widths)
        self.heads = []
        for level, width in enumerate(architecture.neck_widths, 3):
            if 2**level in architecture.strides:
                self.heads.append(name := f"head{level}")
                self.add_module(
                    name,
                    Head(width, classes, 2**level)
                    if architecture.head == "anchors"
                    else FreeHead(width, classes, architecture.head_depth),
                )

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = self.neck(self.backbone(images))
        return [getattr(self, name)(x) for name, x in zip(self.heads, levels, strict=True)]
