"""COCO's JSON: one file for many images."""

import re
from pathlib import Path

import msgspec

from stripjax.data.dataset import Box
from stripjax.data.formats.annotation import (
    DATASET_MEGABYTES,
    Annotation,
    Mark,
    Reader,
    around,
    require_few,
)
from stripjax.data.formats.parsers import read_typed_json
from stripjax.data.listing import Listing, head, split_named_by
from stripjax.errors import InputError

# The official download has these beside its instances_*.json, for the same images.
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: str | int | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: list[float] | None = None
    iscrowd: bool | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"[]")  # parsed only where there is no box


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Object] | None = None


def find(listing: Listing) -> list[Path]:
    def is_coco(path: Path) -> bool:
        text = head(path)
        # Label Studio's notes have categories and no more.
        keys = re.search(rb'"(file_name|category_id)"\s*:|"categories"(?s:.){30000}', text)
        return bool(keys) and text.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{")

    files = [path for path in listing.files(".json") if path.name != "features.json"]  # TFDS's
    files = [p for p in files if is_coco(p) or p.name.endswith(".coco.json")]
    return [path for path in files if not path.name.startswith(_OTHER_TASKS)] or files


def reader(listing: Listing) -> Reader:
    return lambda path: _read(path, split_named_by(listing.relative(path)))


def _read(path: Path, split: str | None) -> list[Annotation]:
    file = read_typed_json(path, DATASET_MEGABYTES, _File)
    if file.annotations is None:  # a list of images whose labels are withheld
        return []
    names = {category.id: str(category.name).strip() for category in file.categories}
    marks: dict[str, list[Mark]] = {str(image.id): [] for image in file.images}
    if len(marks) < len(file.images):
        raise InputError(f"{path}: several images have one id, so their boxes cannot be told apart")
    if any(names[category.id] != str(category.name).strip() for category in file.categories):
        raise InputError(f"{path}: two categories have one id")
    for position, each in enumerate(file.annotations, 1):
        if str(each.image_id) not in marks or each.category_id not in names:
            key = "category_id" if str(each.image_id) in marks else "image_id"
            raise InputError(
                f"{path}: annotation {position} has {key} {getattr(each, key)!r}, "
                "which the file does not declare"
            )
        box = _box(path, position, each)
        marks[str(each.image_id)].append(
            Mark(names[each.category_id], box, crowd=bool(each.iscrowd))
        )
    require_few(path, max(marks.values(), key=len, default=[]))

    # Roboflow declares the parent of all categories as one more.
    parents = {category.supercategory for category in file.categories if category.id}
    if 0 in names and names[0] in parents and all(each.category_id for each in file.annotations):
        del names[0]
    return [
        Annotation(
            path,
            marks[str(image.id)],
            image.file_name,
            size=(image.width or 0, image.height or 0),
            split=split,
            image_id=image.id,
            categories=names,
        )
        for image in file.images
    ]


def _box(path: Path, position: int, each: _Object) -> Box:
    try:
        if each.bbox:
            x, y, width, height = each.bbox
            return x, y, round(x + width, 9), round(y + height, 9)
        polygons = msgspec.json.decode(each.segmentation, type=list[list[float]])
        points = [value for polygon in polygons for value in polygon]
        return around(points[::2], points[1::2])
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(
            f"{path}: annotation {position} has neither a bbox of four numbers nor a polygon"
        ) from error
