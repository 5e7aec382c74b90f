"""YOLOv5's anchor head, and how its outputs become boxes.

Each level's output is (B, H, W, 3 anchors, 5 + classes): x, y, w, h, objectness, class logits.
"""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from stripjax.boxes import from_centres
from stripjax.models.architecture import strides_of
from stripjax.models.free_head import decode_free
from stripjax.nn.conv import uniform
from stripjax.ops.conv import conv
from stripjax.ops.norm import per_channel, widen

ANCHORS_PER_LEVEL = 3


class Head(nn.Module):
    """One level's 1x1 convolution, in float32 whatever the body's precision."""

    classes: int
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init = uniform(x.shape[-1])
        objectness = math.log(8 / (640 / self.stride) ** 2)  # about 8 objects in a 640 px image
        class_prior = math.log(0.6 / (self.classes - 0.99999))
        priors = [0, 0, 0, 0, objectness, *[class_prior] * self.classes] * ANCHORS_PER_LEVEL

        def init_bias(key: Array, shape: Any) -> Array:
            return init(key, shape) + np.array(priors, np.float32)

        kernel = self.param("kernel", init, (1, 1, x.shape[-1], len(priors)))
        y = conv(widen(x), kernel)
        y += per_channel(self.param("bias", init_bias, (len(priors),)), y)
        return y.reshape(*x.shape[:3], ANCHORS_PER_LEVEL, -1)


def decode_boxes(outputs: Array, cells: Array | int, anchors: Array) -> Array:
    """Boxes in cell units, from outputs, their cells' (x, y) and anchor sizes in cell units."""
    unit = 2 * nn.sigmoid(outputs[..., :4])
    return from_centres(unit[..., :2] - 0.5 + cells, unit[..., 2:] ** 2 * anchors)


def decode(levels: Sequence[Array], anchors: Array | None) -> tuple[Array, Array]:
    """All levels' (B, N, 4) boxes in pixels and (B, N, classes) scores.

    `anchors` are (levels, 3, 2) in pixels, or None for the anchor-free head.
    """
    if anchors is None:
        return decode_free(levels)
    boxes, scores = [], []
    for i, (outputs, stride) in enumerate(zip(levels, strides_of(levels), strict=True)):
        batch, height, width = outputs.shape[:3]
        cells = jnp.stack(jnp.meshgrid(jnp.arange(width), jnp.arange(height)), axis=-1)
        level = decode_boxes(
            outputs, cells[None, :, :, None], anchors[i][None, None, None] / stride
        )
        boxes.append(level.reshape(batch, -1, 4) * stride)
        chances = nn.sigmoid(outputs[..., 4:]).reshape(batch, height * width * outputs.shape[3], -1)
        scores.append(chances[..., :1] * chances[..., 1:])
    return jnp.concatenate(boxes, axis=1), jnp.concatenate(scores, axis=1)
