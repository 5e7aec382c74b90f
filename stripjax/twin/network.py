"""Backbone, neck and head, under the layer names of the stored formats."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stripjax.models.architecture import STRIDES, Architecture
from stripjax.twin.attention import CBAM
from stripjax.twin.conv import Conv, DeformConv, Focus, GhostConv
from stripjax.twin.detect import BINS
from stripjax.twin.fusion import ASFF, Carafe, Concat, Weighted
from stripjax.twin.resnet import ResNetStage, ResNetStem
from stripjax.twin.stages import ATPF, SPPF, stage


class Backbone(nn.Sequential):
    def __init__(self, design: Architecture) -> None:
        super().__init__()
        widths = design.widths
        if design.stem == "conv":
            self.stem = Conv(design.channels, widths[0], 6, 2)
        elif design.stem == "resnet":
            self.stem = ResNetStem(design.channels, widths[0])
        else:
            self.stem = Focus(design.channels, widths[0], 2 if design.stem == "patch" else 1)
        down = DeformConv if design.deformable else GhostConv if design.ghost else Conv
        for level, depth in enumerate(design.depths, 2):
            inputs, width = widths[level - 2 : level]
            if design.stem == "resnet" and level < 5:
                stride = 1 if level == 2 else 2
                self.add_module(f"stage{level}", ResNetStage(inputs, width, depth, stride))
                continue
            if (level, design.stem) != (2, "patch"):
                self.add_module(f"down{level}", down(inputs, width, 3, 2))
                inputs = width
            self.add_module(
                f"stage{level}", stage(design.backbone_block, inputs, width, depth, True)
            )
        if design.cbam:
            self.cbam = CBAM(widths[-1])
        if design.pyramid == "atpf":
            self.pyramid: nn.Module = ATPF(widths[-1], design.attention)
        else:
            self.pyramid = SPPF(widths[-1], extended=design.pyramid == "sppf_a")

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for name, layer in self.named_children():
            x = layer(x)
            if name in ("stage3", "stage4", "pyramid"):
                features.append(x)
        return features


class Neck(nn.Module):
    def __init__(self, design: Architecture) -> None:
        super().__init__()
        p3, p4, p5 = design.widths[2:]
        n3, n4, n5 = design.neck_widths
        conv = GhostConv if design.ghost else Conv
        self.summed = summed = design.fusion == "bifpn"

        def up(channels: int) -> nn.Module:
            return Carafe(channels) if design.upsample == "carafe" else nn.Upsample(scale_factor=2)

        def fusion(count: int, weighted: bool = False) -> nn.Module:
            return Weighted(count, summed) if summed or weighted else Concat()

        def block(first: int, second: int, outputs: int) -> nn.Module:
            inputs = first if summed else first + second
            return stage(design.neck_block, inputs, outputs, design.neck_depth, False)

        self.lateral5, self.up5 = conv(p5, n4), up(n4)
        self.middle4_fusion, self.middle4 = fusion(2), block(n4, p4, n4)
        self.lateral4, self.up4 = conv(n4, n3), up(n3)
        self.out3_fusion, self.out3 = fusion(2), block(n3, p3, n3)
        self.bottom_up = design.bottom_up
        if self.bottom_up:
            lowered = n4 if summed else n3
            self.down3 = conv(n3, lowered, 3, 2)
            self.out4_fusion, self.out4 = fusion(3), block(lowered, n3, n4)
            self.down4 = conv(n4, n4, 3, 2)
            self.out5_fusion = fusion(2, weighted=design.fusion == "weighted_last")
            self.out5 = block(n4, n4, n5)
        self.blenders = [f"asff{level + 3}" for level in range(3) if design.asff]
        for level, name in enumerate(self.blenders):
            self.add_module(name, ASFF(design.neck_widths, level))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        p3, p4, p5 = features
        t5 = self.lateral5(p5)
        middle = self.middle4(self.middle4_fusion([self.up5(t5), p4]))
        t4 = self.lateral4(middle)
        out3 = self.out3(self.out3_fusion([self.up4(t4), p3]))
        out4, out5 = middle, t5
        if self.bottom_up:
            skips = [p4, middle] if self.summed else [t4]
            out4 = self.out4(self.out4_fusion([self.down3(out3), *skips]))
            out5 = self.out5(self.out5_fusion([self.down4(out4), t5]))
        outputs = [out3, out4, out5]
        return [getattr(self, name)(outputs) for name in self.blenders] or outputs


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
    """Takes (B, channels, H, W) images from 0 to 1 to the head's outputs at the three strides."""

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.backbone = Backbone(architecture)
        self.neck = Neck(architecture)
        self.head3, self.head4, self.head5 = (
            Head(width, classes, stride)
            if architecture.head == "anchors"
            else FreeHead(width, classes, architecture.head_depth)
            for width, stride in zip(architecture.neck_widths, STRIDES, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        out3, out4, out5 = self.neck(self.backbone(images))
        return [self.head3(out3), self.head4(out4), self.head5(out5)]
