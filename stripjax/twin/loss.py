"""YOLOv5's assignment and loss, over a list of claims as long as the batch needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_convert, complete_box_iou

from stripjax.models.architecture import strides_of
from stripjax.twin.detect import boxes_in_cells

BALANCE = (4.0, 1.0, 0.4)


class Targets(NamedTuple):
    """A batch's boxes, one a row."""

    images: Tensor  # (N,) positions in the batch
    boxes: Tensor  # (N, 4) as x1, y1, x2, y2 in pixels
    labels: Tensor  # (N,)


def claims(
    boxes: Tensor, anchors: Tensor, height: int, width: int, max_ratio: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Each claim's box, anchor and (x, y) cell, for boxes and anchors measured in cells."""
    centres, sizes = box_convert(boxes, "xyxy", "cxcywh").split(2, 1)
    ratios = sizes[:, None] / anchors
    box, anchor = ((ratios < max_ratio) & (ratios > 1 / max_ratio)).all(2).nonzero().unbind(1)
    centres, grid = centres[box], boxes.new_tensor([width, height])
    own = centres.floor()
    cells, claimed = [own], [torch.ones_like(box, dtype=torch.bool)]
    # On a cell's edge, the neighbour to the right or below is the cell itself.
    for distance, neighbours in ((centres, own - 1), (grid - centres, centres.ceil())):
        for axis in (0, 1):
            cells.append(own.clone())
            cells[-1][:, axis] = neighbours[:, axis]
            claimed.append((distance[:, axis].frac() < 0.5) & (distance[:, axis] > 1))
    keep = torch.cat(claimed)
    inside = torch.cat(cells)[keep].clamp(min=0).minimum(grid - 1)
    return box.repeat(5)[keep], anchor.repeat(5)[keep], inside.long()


def loss_terms(
    levels: Sequence[Tensor],
    targets: Targets,
    anchors: Tensor,
    gains: Mapping[str, float],
    max_ratio: float = 4.0,
) -> Tensor:
    """The box, objectness and class terms. Train on their sum times the batch size.

    Args:
        levels: the network's outputs.
        targets: the batch's boxes.
        anchors: (levels, 3, 2) in pixels.
        gains: a config's `loss` section.
        max_ratio: a config's `anchors.max_ratio`.
    """
    box = objectness = classes = anchors.new_zeros(())
    count = levels[0].shape[-1] - 5
    strides, balances = strides_of(levels), BALANCE[: len(levels)]
    for outputs, sizes, stride, balance in zip(levels, anchors, strides, balances, strict=True):
        outputs, sizes, truth = outputs.to(anchors.dtype), sizes / stride, targets.boxes / stride
        _, height, width, _, depth = outputs.shape
        which, anchor, cells = claims(truth, sizes, height, width, max_ratio)
        rows = outputs.reshape(-1, depth)
        wanted = rows.new_zeros(len(rows))
        if len(which):
            slots = ((targets.images[which] * height + cells[:, 1]) * width + cells[:, 0]) * 3
            slots += anchor
            predicted = boxes_in_cells(rows[slots], cells, sizes[anchor])
            ciou = torch.vmap(complete_box_iou)(predicted[:, None], truth[which, None]).flatten()
            box = box + (1 - ciou).mean()
            wanted.scatter_reduce_(0, slots, ciou.detach(), "amax")
            if count > 1:
                one_hot = F.one_hot(targets.labels[which], count).to(rows.dtype)
                classes = classes + F.binary_cross_entropy_with_logits(rows[slots, 5:], one_hot)
        objectness = objectness + balance * F.binary_cross_entropy_with_logits(rows[:, 4], wanted)
    pixels = levels[0].shape[1] * levels[0].shape[2] * strides[0] ** 2
    return (3 / len(levels)) * torch.stack(
        [
            box * gains["box"],
            objectness * gains["objectness"] * pixels / 640**2,
            classes * gains["classes"] * count / 80,
        ]
    )
