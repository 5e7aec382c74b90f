"""The necks that the papers compare with: functions, whose layers belong to the calling `Neck`."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from stripjax.models.architecture import Architecture
from stripjax.nn.conv import Conv
from stripjax.nn.stages import ELAN, DarknetStage
from stripjax.ops.layout import upsample_nearest


def _beside(x: Array, other: Array) -> Array:
    return jnp.concatenate([x, other], axis=-1)


def yolov3(a: Architecture, levels: Sequence[Array], train: bool) -> list[Array]:
    """Top-down only. The tiny form stops at stride 16, and has no 1x1 there."""
    outputs: list[Array] = []
    x = levels[2]
    for level in (5, 4, 3)[: len(a.strides)]:
        width = a.neck_widths[level - 3]
        if level < 5:
            x = Conv(width // 2, name=f"lateral{level + 1}")(x, train)
            x = _beside(upsample_nearest(x, 2), levels[level - 3])
        if a.neck_depth:
            x = DarknetStage(a.neck_depth, width, name=f"middle{level}")(x, train)
        if a.neck == "yolov3" or level == 5:
            x = Conv(width // 2, name=f"reduce{level}")(x, train)
        outputs.insert(0, Conv(width, 3, name=f"out{level}")(x, train))
    return outputs


def elan(a: Architecture, levels: Sequence[Array], train: bool) -> list[Array]:
    """YOLOv7-tiny's: both passes at half the outputs' widths, then a 3x3 for each."""
    p3, p4, p5 = levels
    w3, w4, w5 = (width // 2 for width in a.neck_widths)

    def merge(x: Array, other: Array, width: int, name: str) -> Array:
        return ELAN(width, a.neck_depth, name=name)(_beside(x, other), train)

    def rise(coarse: Array, fine: Array, width: int, level: int) -> Array:
        coarse = upsample_nearest(Conv(width, name=f"lateral{level + 1}")(coarse, train), 2)
        fine = Conv(width, name=f"reduce{level}")(fine, train)
        return merge(coarse, fine, width, f"middle{level}")

    middle4 = rise(p5, p4, w4, 4)
    x3 = rise(middle4, p3, w3, 3)
    x4 = merge(Conv(w4, 3, 2, name="down3")(x3, train), middle4, w4, "merge4")
    x5 = merge(Conv(w5, 3, 2, name="down4")(x4, train), p5, w5, "merge5")
    return [
        Conv(width, 3, name=f"out{level}")(x, train)
        for level, width, x in zip((3, 4, 5), a.neck_widths, (x3, x4, x5), strict=True)
    ]


OTHER_NECKS = {"yolov3": yolov3, "yolov3_tiny": yolov3, "elan": elan}
