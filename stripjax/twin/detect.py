"""From the head's outputs to detections."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_convert

from stripjax.models.architecture import STRIDES


def boxes_in_cells(outputs: Tensor, cells: Tensor, anchors: Tensor) -> Tensor:
    """Corners from the first four outputs, given (x, y) cells and anchors measured in cells."""
    centres = 2 * outputs[..., :2].sigmoid() - 0.5 + cells
    sizes = (2 * outputs[..., 2:4].sigmoid()).square() * anchors
    return box_convert(torch.cat([centres, sizes], -1), "cxcywh", "xyxy")


def decode(levels: Sequence[Tensor], anchors: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N, 4) boxes in pixels and (B, N, classes) scores, from (3, 3, 2) anchors in pixels."""
    boxes, scores = [], []
    for outputs, sizes, stride in zip(levels, anchors, STRIDES, strict=True):
        outputs = outputs.to(anchors.dtype)
        rows, columns = (torch.arange(side, device=outputs.device) for side in outputs.shape[1:3])
        cells = torch.cartesian_prod(rows, columns).flip(1).view(len(rows), len(columns), 1, 2)
        boxes.append(stride * boxes_in_cells(outputs, cells, sizes / stride).flatten(1, 3))
        scores.append((outputs[..., 4:5].sigmoid() * outputs[..., 5:].sigmoid()).flatten(1, 3))
    return torch.cat(boxes, 1), torch.cat(scores, 1)


def suppress(
    boxes: Tensor, scores: Tensor, threshold: float, max_iou: float, limit: int
) -> list[dict[str, Tensor]]:
    """Each image's `boxes`, `scores` and `labels` after per-class NMS, best first."""
    found = []
    for candidates, table in zip(boxes, scores, strict=True):
        rows, labels = (table > threshold).nonzero().unbind(1)
        candidates, table = candidates[rows], table[rows, labels]
        keep = batched_nms(candidates, table, labels, max_iou)[:limit]
        found.append({"boxes": candidates[keep], "scores": table[keep], "labels": labels[keep]})
    return found
