"""The backbone: from an image to features at strides 8, 16 and 32."""

import flax.linen as nn
from jax import Array

from stripjax.models.architecture import Architecture
from stripjax.models.other_backbones import OTHER_BACKBONES
from stripjax.nn.attention import CBAM
from stripjax.nn.conv import Conv, DeformableConv, GhostConv, Stem
from stripjax.nn.pyramids import ATPF, SPPCSP, SPPF
from stripjax.nn.resnet import ResNetStage, ResNetStem
from stripjax.nn.stages import stage


class Backbone(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, images: Array, train: bool) -> tuple[Array, Array, Array]:
        a = self.architecture
        p3, p4, x = OTHER_BACKBONES.get(a.backbone, _yolov5)(a, images, train)
        if a.cbam:
            x = CBAM(name="cbam")(x, train)
        if a.pyramid == "atpf":
            x = ATPF(a.attention, name="pyramid")(x, train)
        elif a.pyramid == "sppcsp":
            x = SPPCSP(name="pyramid")(x, train)
        elif a.pyramid != "none":
            x = SPPF(advanced=a.pyramid == "sppf_a", name="pyramid")(x, train)
        return p3, p4, x


def _yolov5(a: Architecture, images: Array, train: bool) -> list[Array]:
    down = DeformableConv if a.deformable else GhostConv if a.ghost else Conv
    if a.stem == "resnet":
        x = ResNetStem(a.widths[0], a.channels, name="stem")(images, train)
    else:
        x = Stem(a.widths[0], a.channels, a.stem, name="stem")(images, train)
    outputs = []
    for level, width, depth in zip((2, 3, 4, 5), a.widths[1:], a.depths, strict=True):
        if a.stem == "resnet" and level < 5:
            x = ResNetStage(width, depth, 2 if level > 2 else 1, name=f"stage{level}")(x, train)
        else:
            if level > 2 or a.stem != "patch":
                x = down(width, 3, 2, name=f"down{level}")(x, train)
            x = stage(a.backbone_block, width, depth, True, f"stage{level}")(x, train)
        outputs.append(x)
    return outputs[1:]
