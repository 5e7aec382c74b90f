"""From an annotation as it was written to boxes that lie in its image.

These are a few boxes at a time, for which plain Python is many times faster than NumPy.
"""

import math

from stripjax.data.dataset import Box
from stripjax.data.formats.annotation import Annotation, Mark
from stripjax.data.images import Header, turn_for
from stripjax.data.problems import Problems
from stripjax.errors import InputError

_FRACTION_ERROR = 0.75e-6  # of a corner, from a centre and a size written with six decimals


def clean(annotation: Annotation, header: Header, problems: Problems) -> list[Mark]:
    """Its marks in the upright image's pixels: in order, clipped, with an area, and each once."""
    (height, width), origin = header.shape, annotation.origin
    where = "" if annotation.by_stem else f" in {annotation.image or annotation.embedded}"
    turn = turn_for(header.orientation if _drawn_as_stored(annotation, header, problems) else 1)
    sides = (height, width) if turn[0] else (width, height)  # of what was labelled

    kept: dict[tuple[str, Box, bool], Mark] = {}
    for position, mark in enumerate(annotation.marks, 1):
        name, box = f"box {position}{where}", mark.box
        if not mark.label or not all(map(math.isfinite, box)):
            raise InputError(f"{origin}: {name} needs a class name and finite corners")
        if annotation.fractions:
            box = tuple(map(_to_pixels, box, sides * 2))
        elif max(box) <= 1 and any(value % 1 for value in box) and min(box) >= 0:
            raise InputError(f"{origin}: {name} is in fractions of the image, not pixels: {box}")
        xs, ys = (box[1::2], box[::2]) if turn[0] else (box[::2], box[1::2])
        if xs[0] == xs[1] and ys[0] == ys[1]:
            problems.warn("point", origin, f"{name} is a single point; left out")
            continue
        (x1, x2, x_cut), (y1, y2, y_cut) = _span(xs, width, turn[1]), _span(ys, height, turn[2])
        if x1 >= x2 or y1 >= y2:
            raise InputError(
                f"{origin}: {name} has no area inside the {width}x{height} image: {list(box)}"
            )
        if (cut := max(x_cut, y_cut)) > 1:
            problems.warn("past_edge", origin, f"{name} passes the edge by {cut:.0f} px; clipped")
        key = mark.label, (x1, y1, x2, y2), mark.crowd
        if key in kept:
            problems.warn("duplicate_box", origin, f"{name} repeats another; counted once")
        kept.setdefault(key, mark._replace(box=key[1]))
    return list(kept.values())


def _drawn_as_stored(annotation: Annotation, header: Header, problems: Problems) -> bool:
    """Whether the labelling tool ignored the image's EXIF rotation. Other sizes are refused."""
    (height, width), stated = header.shape, annotation.size
    if not all(stated) or stated == (width, height):
        return annotation.as_stored
    name = "an image" if annotation.by_stem else annotation.image + " as an image"
    if header.orientation > 4 and stated == (height, width):
        message = f"labels {name} before its EXIF rotation; the boxes are turned with it"
        problems.warn("rotated", annotation.origin, message)
        return True
    raise InputError(
        f"{annotation.origin}: labels {name} of {stated[0]:g}x{stated[1]:g}, "
        f"but the image is {width}x{height}"
    )


def _to_pixels(fraction: float, side: int) -> float:
    """Rounds off what the file cannot have meant, so that a whole pixel comes back whole."""
    return round(fraction * side, min(3, math.floor(-math.log10(2 * _FRACTION_ERROR * side))))


def _span(ends: Box, side: int, flipped: bool) -> tuple[float, float, float]:
    """One axis of a box, clipped, and how much that cut off. A line becomes one pixel thick."""
    low, high = sorted((side - end for end in ends) if flipped else ends)
    if low == high and 0 <= low <= side:
        low = min(low, side - 1)
        high = low + 1
    return float(max(0.0, low)), float(min(high, side)), max(-low, high - side)
