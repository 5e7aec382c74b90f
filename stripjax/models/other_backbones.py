"""The backbones that the papers compare with. Each gives its features at strides 8, 16 and 32.

They are functions, so that their layers belong to the `Backbone` that calls them.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stripjax.models.architecture import Architecture
from stripjax.models.inverted_tables import STEM_WIDTH, TABLES
from stripjax.nn.conv import Conv, ImageConv
from stripjax.nn.mobile import GhostBottleneck, InvertedResidual, ShuffleUnit
from stripjax.nn.resnet import ResNetStem
from stripjax.nn.stages import ELAN, DarknetStage
from stripjax.ops.pooling import pool_pairs


def darknet(a: Architecture, images: Array, train: bool) -> list[Array]:
    """Darknet-53, of YOLOv3 (Redmon and Farhadi, 2018)."""
    x = ImageConv(a.widths[0] // 2, a.channels, 3, 1, name="stem")(images, train)
    outputs = []
    for level, (width, depth) in enumerate(zip(a.widths, (1, *a.depths), strict=True), 1):
        x = Conv(width, 3, 2, name=f"down{level}")(x, train)
        outputs.append(x := DarknetStage(depth, name=f"stage{level}")(x, train))
    return outputs[2:]


def darknet_tiny(a: Architecture, images: Array, train: bool) -> list[Array]:
    x = ImageConv(a.widths[0] // 2, a.channels, 3, 1, name="stem")(images, train)
    outputs = []
    for level, width in enumerate(a.widths, 1):
        outputs.append(x := Conv(width, 3, name=f"stage{level}")(pool_pairs(x, 2), train))
    x = pool_pairs(jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0))), 1)
    return [*outputs[2:4], Conv(2 * a.widths[4], 3, name="widen")(x, train)]


def elan(a: Architecture, images: Array, train: bool) -> list[Array]:
    """YOLOv7-tiny's (Wang et al., 2023)."""
    x = ImageConv(a.widths[0], a.channels, 3, 2, name="stem")(images, train)
    x = Conv(a.widths[1], 3, 2, name="down2")(x, train)
    outputs = []
    for level, (width, depth) in enumerate(zip(a.widths[1:], a.depths, strict=True), 2):
        x = pool_pairs(x, 2) if level > 2 else x
        outputs.append(x := ELAN(width, depth, name=f"stage{level}")(x, train))
    return outputs[1:]


def inverted(a: Architecture, images: Array, train: bool) -> list[Array]:
    """MobileNetV3-Large or GhostNet, without the wide 1x1 that leads to their classifiers."""
    ghost = a.backbone == "ghostnet"
    block = GhostBottleneck if ghost else InvertedResidual
    x = ImageConv(STEM_WIDTH, a.channels, 3, 2, False, name="stem")(images, train)
    x = nn.relu(x) if ghost else nn.hard_swish(x)
    outputs = []
    for level, units in enumerate(TABLES[a.backbone], 2):
        for i, unit in enumerate(units):
            x = block(*unit, name=f"stage{level}_{i}")(x, train)
        outputs.append(x)
    return outputs[1:]


def shufflenet(a: Architecture, images: Array, train: bool) -> list[Array]:
    """Its stem goes straight to stride 4, so the first width and depth have no part."""
    x = ResNetStem(a.widths[1], a.channels, 3, name="stem")(images, train)
    outputs = []
    for level, (width, depth) in enumerate(zip(a.widths[2:], a.depths[1:], strict=True), 3):
        for i in range(1 + depth):
            x = ShuffleUnit(width, 1 if i else 2, name=f"stage{level}_{i}")(x, train)
        outputs.append(x)
    return outputs


OTHER_BACKBONES = {
    "darknet": darknet,
    "darknet_tiny": darknet_tiny,
    "elan": elan,
    "mobilenetv3": inverted,
    "ghostnet": inverted,
    "shufflenetv2": shufflenet,
}
