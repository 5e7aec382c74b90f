"""The anchor-free head's assignment and loss, an image at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou, generalized_box_iou_loss

from stripjax.twin.detect import BINS, FIRST_BIN, free_boxes, list_cells
from stripjax.twin.loss import Targets


@torch.no_grad()
def assign(
    centres: Tensor,
    strides: Tensor,
    found: Tensor,
    scores: Tensor,
    boxes: Tensor,
    settings: Mapping[str, Any],
) -> tuple[Tensor, Tensor, Tensor]:
    """One image's chosen cells, their boxes' rows and their target scores.

    `scores` is (boxes, cells): each cell's score for each box's class.
    """
    middles, sizes = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    inside = (2 * (centres - middles).abs() <= sizes[:, None].maximum(strides)).all(2)
    overlaps = box_iou(boxes, found) * inside
    alignment = scores.pow(settings["score_power"]) * overlaps.pow(settings["iou_power"])
    last = alignment.topk(min(settings["cells"], len(found))).values[:, -1:]
    overlaps, owners = (overlaps * (alignment >= last)).max(0)
    (cells,) = overlaps.nonzero(as_tuple=True)
    owners, overlaps = owners[cells], overlaps[cells]
    wanted = alignment[owners, cells]
    for row in owners.unique():
        own = owners == row
        wanted[own] *= overlaps[own].max() / wanted[own].max().clamp(min=1e-30)
    return cells, owners, wanted


def aligned_loss_terms(
    levels: Sequence[Tensor], targets: Targets, settings: Mapping[str, Any]
) -> Tensor:
    """The box, edge and class terms. Train on their sum times the batch size.

    Args:
        levels: the network's outputs.
        targets: the batch's boxes.
        settings: a config's `anchor_free` section.
    """
    edges, logits, centres, strides = list_cells(levels)
    found, truth = free_boxes(edges, centres, strides), torch.zeros_like(logits)
    box = spread = logits.new_zeros(())
    for image in targets.images.unique().tolist():
        boxes, labels = (column[targets.images == image] for column in targets[1:])
        boxes, scores = boxes.to(found.dtype), logits[image, :, labels].sigmoid().T
        cells, owners, wanted = assign(centres, strides, found[image], scores, boxes, settings)
        truth[image, cells, labels[owners]] = wanted
        boxes = boxes[owners]
        box = box + (wanted * generalized_box_iou_loss(found[image, cells], boxes, eps=0)).sum()

        reach = torch.cat([centres[cells] - boxes[:, :2], boxes[:, 2:] - centres[cells]], 1)
        place = (reach / strides[cells] - FIRST_BIN).clamp(0, BINS - 1)
        below = place.floor().clamp(max=BINS - 2)
        for nearest, share in ((below, below + 1 - place), (below + 1, place - below)):
            errors = F.cross_entropy(edges[image, cells].mT, nearest.long(), reduction="none")
            spread = spread + (wanted * (share * errors).mean(1)).sum()

    errors = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    if settings["focus"]:
        errors = errors * (logits.sigmoid() - truth).abs().pow(settings["focus"])
    terms = [settings["box"] * box, settings["edges"] * spread, settings["classes"] * errors.sum()]
    return torch.stack(terms) / truth.sum().clamp(min=1)
