"""YOLOv5's target assignment and loss, on one device's share of the batch."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from optax.losses import sigmoid_binary_cross_entropy

from stripjax import boxes as geometry
from stripjax.data.augment import Batch
from stripjax.models.architecture import STRIDES, strides_of
from stripjax.models.head import decode_boxes
from stripjax.ops.collectives import device_count, sum_over_devices
from stripjax.ops.norm import widen

LEVEL_WEIGHTS = (4.0, 1.0, 0.4)  # of objectness, from the finest level
_EPSILON = 1e-7


class _Level(NamedTuple):
    stride: Any
    anchors: Any  # (anchors, 2) in pixels
    grid: Any  # (width, height)
    first: Any  # its first cell's place among those of all levels


class Claims(NamedTuple):
    """For each box, five candidate cells: its own, then left, above, right and below."""

    cells: Array  # (B, slots, 5, 2) as (x, y)
    valid: Array  # (B, slots, 5, anchors)


def assign(boxes: Array, valid: Array, anchors: Array, grid: Array, max_ratio: float) -> Claims:
    """Finds the cells and anchors that must predict each box.

    Args:
        boxes: (B, slots, 4) in cells.
        valid: (B, slots).
        anchors: (anchors, 2) in cells.
        grid: the level's (width, height).
        max_ratio: a box matches the anchors whose sides are within this factor of its own.
    """
    centres = geometry.centres(boxes)
    extent = grid[None, None]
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


def _claim_sums(
    outputs: Array, batch: Batch, max_ratio: float, level: _Level
) -> tuple[Array, Array, Array]:
    """Scores one level's claims on `outputs`, which has all levels' cells on its second axis.

    Returns the sums (box, classes, claims), the claims' places there, and their objectness targets.
    """
    boxes, anchors = batch.boxes / level.stride, level.anchors / level.stride
    cells, valid = assign(boxes, batch.valid, anchors, level.grid, max_ratio)
    places = level.first + cells[..., 1] * level.grid[0] + cells[..., 0]
    claimed = outputs[jnp.arange(len(outputs))[:, None, None], places]  # (B, slots, 5, anchors, _)

    # Relative to the claimed cell, where float32 is finest.
    predicted = decode_boxes(claimed, 0, anchors[None, None, None])
    targets = boxes[:, :, None] - jnp.tile(cells, 2)
    quality = complete_iou(predicted, targets[:, :, :, None])
    box = jnp.where(valid, 1 - quality, 0).sum()

    count = outputs.shape[-1] - 5
    truth = batch.labels[..., None, None, None] == jnp.arange(count).reshape(1, 1, 1, 1, -1)
    errors = sigmoid_binary_cross_entropy(claimed[..., 5:], truth).mean(-1)
    classes = jnp.where(valid & (count > 1), errors, 0).sum()  # one class has nothing to learn
    wanted = jnp.where(valid, lax.stop_gradient(quality), 0)
    return jnp.stack([box, classes, valid.sum()]), places, wanted


@dataclasses.dataclass(frozen=True)
class AnchorLoss:
    """The `loss` section of a config, and `anchors.max_ratio`."""

    TERMS: ClassVar = ("box", "objectness", "classes")

    box: float
    objectness: float
    classes: float
    max_ratio: float

    def __call__(self, levels: Sequence[Array], batch: Batch, anchors: Array) -> Array:
        """This device's share of the three `TERMS`: summed over devices, they are the batch's."""
        # The levels go through together, which is a third of the kernels to compile and launch.
        images, _, _, per_cell, depth = levels[0].shape
        outputs = jnp.concatenate(
            [widen(x).reshape(images, -1, per_cell, depth) for x in levels], 1
        )
        grids = np.array([x.shape[2:0:-1] for x in levels])
        cells = grids.prod(1)
        each = _Level(
            np.array(strides_of(levels), np.int32), anchors, grids, cells.cumsum() - cells
        )
        sums, places, wanted = jax.vmap(partial(_claim_sums, outputs, batch, self.max_ratio))(each)
        claims = jnp.maximum(sum_over_devices(lax.stop_gradient(sums[:, 2:])), 1)
        box, classes = (sums[:, :2] / claims).sum(0)

        # Where claims share a cell the best one sets the target, in whatever order they come.
        present = jnp.zeros(outputs.shape[:-1], outputs.dtype)
        present = present.at[jnp.arange(images)[None, :, None, None], places].max(wanted)
        balance = LEVEL_WEIGHTS[: len(levels)]
        weights = np.repeat(balance / (cells * per_cell * images * device_count()), cells)
        errors = sigmoid_binary_cross_entropy(outputs[..., 4], present)
        objectness = (errors * weights[None, :, None].astype(errors.dtype)).sum()

        area = math.prod(batch.images.shape[1:3]) / 640**2
        return (len(STRIDES) / len(levels)) * jnp.stack(
            [
                box * self.box,
                objectness * self.objectness * area,
                classes * self.classes * (depth - 5) / 80,
            ]
        )
