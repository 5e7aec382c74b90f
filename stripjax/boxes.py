"""Box geometry, for NumPy and JAX arrays alike.

A box is (x1, y1, x2, y2) on the last axis, in continuous pixels: an image spans (0, 0, W, H).
"""

from typing import Any


def from_centres[Boxes: Any](centres: Boxes, sizes: Boxes) -> Boxes:
    """Joins (x, y) centres and (width, height) sizes into boxes."""
    xp = centres.__array_namespace__()
    return xp.concat([centres - sizes / 2, centres + sizes / 2], axis=-1)


def from_corner_sizes[Boxes: Any](xywh: Boxes) -> Boxes:
    """Converts COCO's (x1, y1, width, height) to boxes."""
    xp = xywh.__array_namespace__()
    return xp.concat([xywh[..., :2], xywh[..., :2] + xywh[..., 2:]], axis=-1)


def centres[Boxes: Any](boxes: Boxes) -> Boxes:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes[Boxes: Any](boxes: Boxes) -> Boxes:
    return boxes[..., 2:] - boxes[..., :2]


def area[Boxes: Any](boxes: Boxes) -> Boxes:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def rescale[Boxes: Any](boxes: Boxes, factor_xy: Any) -> Boxes:
    """Multiplies x and y by the two factors."""
    xp = boxes.__array_namespace__()
    factor = xp.asarray(factor_xy, dtype=boxes.dtype)
    return boxes * xp.broadcast_to(xp.concat([factor, factor], axis=-1), boxes.shape)


def clip[Boxes: Any](boxes: Boxes, window: Any) -> Boxes:
    """Confines boxes to the box `window`; one wholly outside is left with no area."""
    xp = boxes.__array_namespace__()
    window = xp.broadcast_to(xp.asarray(window, dtype=boxes.dtype), boxes.shape)
    low, high = window[..., :2], window[..., 2:]
    return xp.concat(
        [xp.clip(boxes[..., :2], low, high), xp.clip(boxes[..., 2:], low, high)], axis=-1
    )


def transform[Boxes: Any](boxes: Boxes, matrix: Boxes) -> Boxes:
    """The upright boxes around (N, 4) `boxes` after a 3x3 affine map."""
    linear, shift = matrix[None, :2, :2], matrix[None, :2, 2]
    # Sums of products, not matrix products, which GPUs round to 10 bits.
    moved = (linear * centres(boxes)[:, None, :]).sum(-1) + shift
    return from_centres(moved, (abs(linear) * sizes(boxes)[:, None, :]).sum(-1))


def iou[Boxes: Any](a: Boxes, b: Boxes) -> Boxes:
    """Intersection over union, broadcast over leading axes; 0 where both boxes are empty."""
    xp = a.__array_namespace__()
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    shared = xp.maximum(width, 0) * xp.maximum(height, 0)
    return shared / xp.maximum(area(a) + area(b) - shared, 1e-12)


def share_inside[Boxes: Any](boxes: Boxes, regions: Boxes) -> Boxes:
    """How much of each box's area lies in its region."""
    xp = boxes.__array_namespace__()
    return area(clip(boxes, regions)) / xp.maximum(area(boxes), 1e-12)


def side_ratio[Boxes: Any](a: Boxes, b: Boxes) -> Boxes:
    """The largest factor by which a side differs, between (width, height) pairs; 1 or more."""
    xp = a.__array_namespace__()
    ratio = xp.maximum(a / b, b / a)
    return xp.maximum(ratio[..., 0], ratio[..., 1])
