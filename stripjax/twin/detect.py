"""From the head's outputs to detections."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_area, box_convert, box_iou

from stripjax.models.architecture import strides_of

BINS, FIRST_BIN = 16, -0.5  # the distances that the anchor-free head weighs, a cell apart


def boxes_in_cells(outputs: Tensor, cells: Tensor, anchors: Tensor) -> Tensor:
    """Corners from the first four outputs, given (x, y) cells and anchors measured in cells."""
    centres = 2 * outputs[..., :2].sigmoid() - 0.5 + cells
    sizes = (2 * outputs[..., 2:4].sigmoid()).square() * anchors
    return box_convert(torch.cat([centres, sizes], -1), "cxcywh", "xyxy")


def list_cells(levels: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The anchor-free head's N cells: (B, N, 4, BINS) and class logits, centres and strides."""
    outputs = torch.cat([x.flatten(2) for x in levels], 2).mT
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    centres, strides = [], []
    for x, stride in zip(levels, strides_of(levels), strict=True):
        rows, columns = (torch.arange(side).to(outputs) + 0.5 for side in x.shape[2:])
        centres.append(stride * torch.cartesian_prod(rows, columns).flip(1))
        strides.append(outputs.new_full((len(centres[-1]), 1), stride))
    edges = outputs[..., : 4 * BINS].unflatten(2, (4, BINS))
    return edges, outputs[..., 4 * BINS :], torch.cat(centres), torch.cat(strides)


def free_boxes(edges: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    distances = torch.arange(BINS).to(edges) + FIRST_BIN
    before, after = ((edges.softmax(3) * distances).sum(3) * strides).chunk(2, 2)
    return torch.cat([centres - before, centres + after.maximum(-before)], 2)


def decode(levels: Sequence[Tensor], anchors: Tensor | None) -> tuple[Tensor, Tensor]:
    """(B, N, 4) boxes in pixels and (B, N, classes) scores.

    `anchors` are (levels, 3, 2) in pixels, or None for the anchor-free head.
    """
    if anchors is None:
        edges, logits, centres, strides = list_cells(levels)
        return free_boxes(edges, centres, strides), logits.sigmoid()
    boxes, scores = [], []
    for outputs, sizes, stride in zip(levels, anchors, strides_of(levels), strict=True):
        outputs = outputs.to(anchors.dtype)
        rows, columns = (torch.arange(side, device=outputs.device) for side in outputs.shape[1:3])
        cells = torch.cartesian_prod(rows, columns).flip(1).view(len(rows), len(columns), 1, 2)
        boxes.append(stride * boxes_in_cells(outputs, cells, sizes / stride).flatten(1, 3))
        scores.append((outputs[..., 4:5].sigmoid() * outputs[..., 5:].sigmoid()).flatten(1, 3))
    return torch.cat(boxes, 1), torch.cat(scores, 1)


def _vote(
    kept: Tensor, own: Tensor, boxes: Tensor, scores: Tensor, votes: int
) -> tuple[Tensor, Tensor]:
    """New boxes and scores for those `kept`, from all `boxes`' (kept, N) scores for their class."""
    weights = scores * (2 * box_iou(kept, boxes) - 1).nan_to_num().relu()
    total = weights.sum(1).clamp(min=1e-12)
    support = total / own / (box_area(kept) / 128).clamp(1, votes)
    shifts = (weights[:, :, None] * (boxes - kept[:, None])).sum(1) / total[:, None]
    return kept + shifts, own * support.clamp(max=1).sqrt()


def suppress(
    boxes: Tensor,
    scores: Tensor,
    threshold: float | Sequence[float],
    max_iou: float,
    limit: int,
    votes: int = 0,
) -> list[dict[str, Tensor]]:
    """Each image's `boxes`, `scores` and `labels` after per-class NMS and voting, best first."""
    found, least = [], scores.new_tensor(threshold).expand(scores.shape[-1])
    for candidates, table in zip(boxes, scores, strict=True):
        rows, labels = (table > least).nonzero().unbind(1)
        keep = batched_nms(candidates[rows], table[rows, labels], labels, max_iou)[:limit]
        rows, labels = rows[keep], labels[keep]
        kept, own = candidates[rows], table[rows, labels]
        if votes:
            kept, own = _vote(kept, own, candidates, table[:, labels].T, votes)
            order = own.argsort(descending=True, stable=True)
            order = order[(own > least[labels])[order]]
            kept, own, labels = kept[order], own[order], labels[order]
        found.append({"boxes": kept, "scores": own, "labels": labels})
    return found
