"""Pascal VOC XML: one file an image."""

from pathlib import Path
from typing import Any

from stripjax.data.formats.annotation import (
    IMAGE_MEGABYTES,
    Annotation,
    Mark,
    Reader,
    number,
    require_few,
)
from stripjax.data.formats.parsers import read_xml, xml_root_name
from stripjax.data.listing import Listing
from stripjax.errors import InputError

# Pascal VOC's own classes, by which its protocol for difficult boxes is known to apply.
CLASSES = frozenset(
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "  # noqa: SIM905
    "person pottedplant sheep sofa train tvmonitor".split()
)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(listing: Listing) -> list[Path]:
    files = listing.files(".xml")
    if not any(xml_root_name(path) == "annotation" for path in files):
        return []
    return [p for p in files if listing.has_image_for(p) or xml_root_name(p) == "annotation"]


def reader(listing: Listing) -> Reader:
    return _read


def _text(element: Any) -> str:
    return "" if element is None else (element.text or "").strip()


def _read(path: Path) -> list[Annotation]:
    root = read_xml(path, IMAGE_MEGABYTES)
    if root.tag != "annotation":
        raise InputError(f"{path}: not Pascal VOC XML, whose root element is <annotation>")
    width, height = (
        number(path, f"<{side}>", root.findtext(f"size/{side}", "").strip() or "0")
        for side in ("width", "height")
    )
    objects, marks = root.findall("object"), []  # not the <part>s inside them
    require_few(path, objects)
    if not objects and root.find(".//bndbox") is not None:
        raise InputError(f"{path}: has boxes, but no <object> directly inside <annotation>")
    for position, element in enumerate(objects, 1):
        fields = {child.tag: child for child in reversed(element)}
        corners = {child.tag: child.text for child in fields.get("bndbox", ())}
        box = tuple(number(path, f"<{k}> of object {position}", corners.get(k)) for k in _CORNERS)
        if not (label := _text(fields.get("name"))):
            raise InputError(f"{path}: object {position} has no <name>")
        difficult = _text(fields.get("difficult")).lower() in ("1", "true")
        marks.append(Mark(label, box, difficult))
    image = root.findtext("filename", "").strip()
    return [Annotation(path, marks, image, by_stem=True, size=(width, height))]
