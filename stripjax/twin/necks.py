"""The necks, under the layer names of the stored formats."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stripjax.models.architecture import Architecture
from stripjax.twin.conv import Conv, GhostConv
from stripjax.twin.fusion import ASFF, Carafe, Concat, Weighted
from stripjax.twin.stages import ELAN, DarknetStage, stage


class Neck(nn.Module):
    """YOLOv5's. Every neck is built for the `inputs` widths of the backbone's three outputs."""

    def __init__(self, design: Architecture, inputs: Sequence[int]) -> None:
        super().__init__()
        p3, p4, p5 = inputs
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


def _raised_beside(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([F.interpolate(coarse, scale_factor=2), fine], 1)


class YOLOv3Neck(nn.Module):
    def __init__(self, design: Architecture, inputs: Sequence[int]) -> None:
        super().__init__()
        tiny = design.neck == "yolov3_tiny"
        self.levels, now = (5, 4) if tiny else (5, 4, 3), inputs[2]
        for level in self.levels:
            width = design.neck_widths[level - 3]
            if level < 5:
                self.add_module(f"lateral{level + 1}", Conv(now, width // 2))
                now = width // 2 + inputs[level - 3]
            if design.neck_depth:
                middle = DarknetStage(now, now := width, design.neck_depth, False)
                self.add_module(f"middle{level}", middle)
            if level == 5 or not tiny:
                self.add_module(f"reduce{level}", Conv(now, now := width // 2))
            self.add_module(f"out{level}", Conv(now, width, 3))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        layers, x, outputs = dict(self.named_children()), features[2], []
        for level in self.levels:
            if level < 5:
                x = _raised_beside(layers[f"lateral{level + 1}"](x), features[level - 3])
            for name in (f"middle{level}", f"reduce{level}"):
                x = layers[name](x) if name in layers else x
            outputs.append(layers[f"out{level}"](x))
        return outputs[::-1]


class ELANNeck(nn.Module):
    def __init__(self, design: Architecture, inputs: Sequence[int]) -> None:
        super().__init__()
        p3, p4, p5 = inputs
        (n3, n4, n5), depth = design.neck_widths, design.neck_depth
        h3, h4, h5 = n3 // 2, n4 // 2, n5 // 2
        self.lateral5, self.reduce4 = Conv(p5, h4), Conv(p4, h4)
        self.middle4 = ELAN(n4, h4, depth)
        self.lateral4, self.reduce3 = Conv(h4, h3), Conv(p3, h3)
        self.middle3 = ELAN(n3, h3, depth)
        self.down3, self.merge4 = Conv(h3, h4, 3, 2), ELAN(n4, h4, depth)
        self.down4, self.merge5 = Conv(h4, h5, 3, 2), ELAN(h5 + p5, h5, depth)
        self.out3, self.out4, self.out5 = Conv(h3, n3, 3), Conv(h4, n4, 3), Conv(h5, n5, 3)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        p3, p4, p5 = features
        middle = self.middle4(_raised_beside(self.lateral5(p5), self.reduce4(p4)))
        fine = self.middle3(_raised_beside(self.lateral4(middle), self.reduce3(p3)))
        middle = self.merge4(torch.cat([self.down3(fine), middle], 1))
        coarse = self.merge5(torch.cat([self.down4(middle), p5], 1))
        return [self.out3(fine), self.out4(middle), self.out5(coarse)]


NECKS = {"yolov5": Neck, "yolov3": YOLOv3Neck, "yolov3_tiny": YOLOv3Neck, "elan": ELANNeck}
