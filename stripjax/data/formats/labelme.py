"""LabelMe's JSON: one file an image. Every shape becomes the upright box around it."""

import base64
import math
import re
from functools import partial
from pathlib import Path, PureWindowsPath

import msgspec

from stripjax.data.dataset import Box
from stripjax.data.formats.annotation import Annotation, Mark, Reader, around, require_few
from stripjax.data.formats.parsers import read_typed_json
from stripjax.data.images import Embedded
from stripjax.data.listing import Listing, head
from stripjax.errors import InputError

_MEGABYTES = 500  # it may hold the image too


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_data: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def find(listing: Listing) -> list[Path]:
    files = listing.files(".json")
    ours = {p for p in files if re.search(rb'"(shapes|imagePath|imageData)"\s*:', head(p))}
    folders = {path.parent for path in ours}
    return [p for p in files if p in ours or (p.parent in folders and listing.has_image_for(p))]


def reader(listing: Listing) -> Reader:
    def read(path: Path) -> list[Annotation]:
        file = read_typed_json(path, _MEGABYTES, _File)
        require_few(path, file.shapes)
        marks = [Mark(str(shape.label).strip(), _box(path, shape)) for shape in file.shapes]
        image, size = file.image_path or "", (file.image_width or 0, file.image_height or 0)
        name = listing.relative(path.with_suffix(PureWindowsPath(image).suffix or ".png"))
        embedded = Embedded(path, name, partial(_picture, path)) if file.image_data else None
        return [Annotation(path, marks, image, by_stem=True, size=size, embedded=embedded)]

    return read


def _picture(path: Path) -> bytes:
    return base64.b64decode(read_typed_json(path, _MEGABYTES, _File).image_data or "")


def _box(path: Path, shape: _Shape) -> Box:
    if not shape.points:
        raise InputError(f"{path}: a shape labelled {shape.label!r} has no points")
    if shape.shape_type == "circle":  # its centre, then a point on it
        (x, y), radius = shape.points[0], math.dist(shape.points[0], shape.points[-1])
        return x - radius, y - radius, x + radius, y + radius
    return around(*zip(*shape.points, strict=True))
