"""The anchor-free head's assignment and loss, on one device's share of the batch.

The assignment is TOOD's (Feng et al., 2021). The losses are those of Generalized Focal Loss
(Li et al., 2020), with TOOD's targets and weights.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from optax.losses import sigmoid_binary_cross_entropy

from stripjax import boxes as geometry
from stripjax.data.augment import Batch
from stripjax.models.free_head import DISTANCES, Cells, split
from stripjax.ops.collectives import sum_over_devices
from stripjax.ops.control import map_rows

_TINY = 1e-30


class Targets(NamedTuple):
    """What each cell of an image must predict."""

    boxes: Array  # (N, 4)
    labels: Array  # (N,)
    scores: Array  # (N,) for that label, and the weight of the box; 0 on the background


def generalised_iou(a: Array, b: Array) -> Array:
    """IoU less the share of the boxes' hull that neither covers (Rezatofighi et al., 2019)."""
    iou = geometry.iou(a, b)
    union = (geometry.area(a) + geometry.area(b)) / (1 + iou)
    hull = jnp.maximum(a[..., 2:], b[..., 2:]) - jnp.minimum(a[..., :2], b[..., :2])
    return iou - 1 + union / jnp.maximum(hull[..., 0] * hull[..., 1], 1e-7)


@dataclasses.dataclass(frozen=True)
class AlignedLoss:
    """The `anchor_free` section of a config."""

    TERMS: ClassVar = ("box", "edges", "classes")

    box: float
    edges: float
    classes: float
    cells: int
    score_power: float
    iou_power: float
    focus: float

    def assign(
        self, cells: Cells, found: Array, scores: Array, boxes: Array, labels: Array, valid: Array
    ) -> Targets:
        """Gives each of one image's boxes the cells that already predict it best.

        Args:
            cells: the image's N cells.
            found: (N, 4) their boxes.
            scores: (N, classes) their scores.
            boxes: (slots, 4) the true boxes, with their `labels` and whether they are `valid`.
        """
        # A box thinner than a cell counts as one cell thick, or it might hold no centre.
        centres, halves = geometry.centres(boxes), geometry.sizes(boxes) / 2
        inside = valid[:, None]
        for axis in (0, 1):
            reach = jnp.maximum(halves[:, axis, None], cells.strides.T / 2)
            inside &= abs(cells.centres[None, :, axis] - centres[:, axis, None]) <= reach
        overlap = jnp.where(inside, geometry.iou(boxes[:, None], found[None]), 0)
        alignment = scores.T[labels] ** self.score_power * overlap**self.iou_power
        # The minimum, not the last: at a slice here, XLA on a CPU would sort whole rows.
        bar = lax.top_k(alignment, min(self.cells, len(found)))[0].min(1, keepdims=True)
        overlap = jnp.where(alignment >= bar, overlap, 0)

        # A cell that several boxes want goes to the one that it overlaps most.
        owner = overlap.argmax(0)
        owned = (jnp.arange(len(boxes))[:, None] == owner[None]) & (overlap > 0)
        alignment, overlap = jnp.where(owned, alignment, 0), jnp.where(owned, overlap, 0)
        scale = overlap.max(1) / jnp.maximum(alignment.max(1), _TINY)
        return Targets(boxes[owner], labels[owner], alignment.max(0) * scale[owner])

    def __call__(self, levels: Sequence[Array], batch: Batch, anchors: None = None) -> Array:
        """This device's share of the three `TERMS`: summed over devices, they are the batch's."""
        cells, (edges, logits) = Cells.of(levels), split(levels)
        found, scores = cells.boxes(edges), nn.sigmoid(logits)
        wanted = map_rows(
            partial(self.assign, cells), *lax.stop_gradient((found, scores)), *batch[1:]
        )
        box = 1 - generalised_iou(found, wanted.boxes)

        # Each edge's target is shared between the two nearest distances.
        centres = cells.centres[None]
        reach = jnp.concatenate(
            [centres - wanted.boxes[..., :2], wanted.boxes[..., 2:] - centres], axis=-1
        )
        reach = jnp.clip(reach / cells.strides[None], DISTANCES[0], DISTANCES[-1])
        shares = jnp.maximum(1 - abs(reach[..., None] - DISTANCES[None, None, None]), 0)
        spread = -(shares * nn.log_softmax(edges)).sum((2, 3)) / 4

        truth = nn.one_hot(wanted.labels, logits.shape[-1]) * wanted.scores[..., None]
        errors = sigmoid_binary_cross_entropy(logits, truth)
        if self.focus:
            errors *= ((scores - truth) ** 2 + _TINY) ** (self.focus / 2)

        sums = jnp.stack(
            [
                self.box * (box * wanted.scores).sum(),
                self.edges * (spread * wanted.scores).sum(),
                self.classes * errors.sum(),
            ]
        )
        return sums / jnp.maximum(sum_over_devices(wanted.scores.sum()), 1)
