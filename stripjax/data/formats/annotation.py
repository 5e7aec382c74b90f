"""What every reader gives: one image's labels as they were written, not yet checked."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence, Sized
from pathlib import Path
from typing import NamedTuple

from stripjax.data.dataset import Box
from stripjax.data.images import Embedded
from stripjax.errors import InputError

MAX_BOXES = 10_000  # in one image
IMAGE_MEGABYTES = 16  # of a file that labels one image
DATASET_MEGABYTES = 2000  # of a file that labels many


class Mark(NamedTuple):
    label: str
    box: Box  # two opposite corners, in any order
    difficult: bool = False
    crowd: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Annotation:
    origin: Path
    marks: list[Mark]
    image: str = ""  # the name that the labels give it, perhaps with a stale path
    by_stem: bool = False  # the file labels one image, and its own name says which
    size: tuple[float, float] = (0, 0)  # the width and height that were labelled; 0 if unknown
    fractions: bool = False  # boxes are in shares of the image's sides
    as_stored: bool = False  # boxes take no account of EXIF rotation
    split: str | None = None
    embedded: Embedded | None = None  # the image, if there is no file of its own
    image_id: int | str | None = None
    categories: Mapping[int, str] | None = None


Reader = Callable[[Path], list[Annotation]]


def number(path: Path, what: str, text: str | None) -> float:
    if text is None:
        raise InputError(f"{path}: {what} is missing")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{path}: {what} is {text[:40]!r}, not a number")
    return value


def around(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """The upright box around points."""
    return min(xs), min(ys), max(xs), max(ys)


def require_few(path: Path, marks: Sized) -> None:
    if len(marks) > MAX_BOXES:
        raise InputError(
            f"{path}: has {len(marks):,} boxes in one image; the limit is {MAX_BOXES:,}"
        )
