"""YOLOv5's target assignment and loss, on one device's share of the batch."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from optax.losses import sigmoid_binary_cross_entropy

from stripjax import boxes as geometry
from stripjax.data.augment import Batch
from stripjax.models.architecture import STRIDES
from stripjax.models.head import decode_boxes
from stripjax.ops.collectives import device_count, sum_over_devices
from stripjax.ops.norm import widen

TERMS = ("box", "objectness", "classes")
LEVEL_WEIGHTS = (4.0, 1.0, 0.4)  # of objectness, by stride
_EPSILON = 1e-7


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """The `loss` section of a config, and `anchors.max_ratio`."""

    box: float
    objectness: float
    classes: float
    max_ratio: float


class Claims(NamedTuple):
    """For each box, five candidate cells: its own, then left, above, right and below."""

    cells: Array  # (B, slots, 5, 2) as (x, y)
    valid: Array  # (B, slots, 5, anchors)


def assign(
    boxes: Array, valid: Array, anchors: Array, grid: tuple[int, int], max_ratio: float
) -> Claims:
    """Finds the cells and anchors that must predict each box.

    Args:
        boxes: (B, slots, 4) in cells.
        valid: (B, slots).
        anchors: (anchors, 2) in cells.
        grid: the level's (height, width).
        max_ratio: a box matches the anchors whose sides are within this factor of its own.
    """
    centres = geometry.centres(boxes)
    extent = jnp.array([[grid[::-1]]])
    ratio = geometry.side_ratio(geometry.sizes(boxes)[:, :, None], anchors[None, None])
    matched = valid[..., None] & (ratio < max_ratio)

    from_edges = jnp.concatenate([centres, extent - centres], axis=-1)
    leaning = (from_edges % 1 < 0.5) & (from_edges > 1)
    claimed = jnp.concatenate([valid[..., None], leaning], axis=-1)
    steps = jnp.array([[[[0, 0], [-0.5, 0], [0, -0.5], [0.5, 0], [0, 0.5]]]])
    cells = jnp.floor(centres[:, :, None] + steps).astype(int)
    return Claims(jnp.clip(cells, 0, extent[None] - 1), claimed[..., None] & matched[:, :, None])


def complete_iou(a: Array, b: Array) -> Array:
    """IoU less penalties for distant centres and unlike proportions (Zheng et al., 2020)."""
    iou = geometry.iou(a, b)
    hull = jnp.maximum(a[..., 2:], b[..., 2:]) - jnp.minimum(a[..., :2], b[..., :2])
    distance = ((geometry.centres(a) - geometry.centres(b)) ** 2).sum(-1)

    def angle(boxes: Array) -> Array:
        sizes = geometry.sizes(boxes)
        return jnp.arctan(sizes[..., 0] / jnp.maximum(sizes[..., 1], _EPSILON))

    unlike = 4 / math.pi**2 * (angle(a) - angle(b)) ** 2
    weight = lax.stop_gradient(unlike / (1 - iou + unlike + _EPSILON))
    return iou - distance / ((hull**2).sum(-1) + _EPSILON) - weight * unlike


def _level_sums(
    outputs: Array, batch: Batch, anchors: Array, stride: int, max_ratio: float
) -> tuple[Array, Array]:
    """One level's three terms, summed rather than averaged, and its number of claims."""
    images, height, width, _, depth = outputs.shape
    boxes, anchors = batch.boxes / stride, anchors / stride
    cells, valid = assign(boxes, batch.valid, anchors, (height, width), max_ratio)
    where = (jnp.arange(images)[:, None, None], cells[..., 1], cells[..., 0])
    claimed = outputs[where]  # (B, slots, 5, anchors, depth)

    # Relative to the claimed cell, where float32 is finest.
    predicted = decode_boxes(claimed, 0, anchors[None, None, None])
    targets = boxes[:, :, None] - jnp.tile(cells, 2)
    quality = complete_iou(predicted, targets[:, :, :, None])
    box = jnp.where(valid, 1 - quality, 0).sum()

    # Where claims share a cell the best one sets the target, whatever order they are written in.
    wanted = jnp.where(valid, lax.stop_gradient(quality), 0)
    present = jnp.zeros(outputs.shape[:-1], outputs.dtype).at[where].max(wanted)
    objectness = sigmoid_binary_cross_entropy(outputs[..., 4], present).sum()

    truth = batch.labels[..., None, None, None] == jnp.arange(depth - 5).reshape(1, 1, 1, 1, -1)
    errors = sigmoid_binary_cross_entropy(claimed[..., 5:], truth).mean(-1)
    classes = jnp.where(valid & (depth > 6), errors, 0).sum()  # one class has nothing to learn
    return jnp.stack([box, objectness, classes]), valid.sum()


def loss_terms(
    settings: LossSettings, levels: Sequence[Array], batch: Batch, anchors: Array
) -> Array:
    """This device's share of the three `TERMS`: summed over devices, they are the batch's."""
    per_level = [
        _level_sums(widen(outputs), batch, anchors[i], stride, settings.max_ratio)
        for i, (outputs, stride) in enumerate(zip(levels, STRIDES, strict=True))
    ]
    claims = jnp.maximum(sum_over_devices(jnp.stack([count for _, count in per_level])), 1)
    terms = jnp.zeros(len(TERMS))
    for i, (sums, _) in enumerate(per_level):
        cells = math.prod(levels[i].shape[:-1]) * device_count()
        terms += sums / jnp.array([claims[i], cells / LEVEL_WEIGHTS[i], claims[i]])
    area = math.prod(batch.images.shape[1:3]) / 640**2
    classes = (levels[0].shape[-1] - 5) / 80
    return terms * jnp.array([settings.box, settings.objectness * area, settings.classes * classes])
