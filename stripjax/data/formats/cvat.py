"""CVAT's XML for images: one file for many. Every shape becomes the upright box around it."""

import math
from pathlib import Path
from typing import Any

from stripjax.data.dataset import Box
from stripjax.data.formats.annotation import Annotation, Mark, Reader, around, number, require_few
from stripjax.data.formats.parsers import read_xml, xml_root_name
from stripjax.data.listing import Listing, split_named_by
from stripjax.errors import InputError

_MEGABYTES = 500  # its tree takes ten times as much


def find(listing: Listing) -> list[Path]:
    files = (path for path in listing.files(".xml") if not listing.has_image_for(path))
    return [path for path in files if xml_root_name(path) == "annotations"]


def reader(listing: Listing) -> Reader:
    def read(path: Path) -> list[Annotation]:
        root = read_xml(path, _MEGABYTES)
        if root.find("track") is not None:
            raise InputError(f"{path}: is CVAT for video; export the task as CVAT for images")
        split = split_named_by(listing.relative(path))
        return [_image(path, element, split) for element in root.iterfind("image")]

    return read


def _image(path: Path, image: Any, split: str | None) -> Annotation:
    name, subset = image.get("name", ""), image.get("subset", "")
    shapes = [shape for shape in image if shape.tag != "tag"]  # a tag labels the whole image
    require_few(path, shapes)
    marks = [Mark(shape.get("label", "").strip(), _box(path, name, shape)) for shape in shapes]
    width, height = (number(path, f"{k} of {name}", image.get(k, "0")) for k in ("width", "height"))
    reference = f"{subset}/{name}" if subset else name
    return Annotation(
        path, marks, reference, size=(width, height), split=split_named_by(subset) or split
    )


def _box(path: Path, image: str, shape: Any) -> Box:
    def values(*keys: str) -> list[float]:
        return [number(path, f"{key} of a {shape.tag} in {image}", shape.get(key)) for key in keys]

    if shape.tag in ("polygon", "polyline", "points"):
        texts = shape.get("points", "").replace(";", ",").split(",")
        points = [number(path, f"a point in {image}", text) for text in texts]
        if len(points) % 2:
            raise InputError(f"{path}: a {shape.tag} in {image} has half a point")
        return around(points[::2], points[1::2])
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return left, top, left + width, top + height
    angle = math.radians(number(path, f"a rotation in {image}", shape.get("rotation", "0")))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, a, b = values("cx", "cy", "rx", "ry")
        a, b = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    elif shape.tag == "box":
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
        if not angle:
            return x1, y1, x2, y2
        x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1) / 2, abs(y2 - y1) / 2
        a, b = a * cos + b * sin, a * sin + b * cos
    else:
        raise InputError(f"{path}: {image} has a <{shape.tag}>, which cannot be made a box")
    return x - a, y - b, x + a, y + b
