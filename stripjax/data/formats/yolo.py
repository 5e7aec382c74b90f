"""YOLO's and Darknet's labels: a text file an image, with a row for each box or polygon."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from stripjax.data.formats.annotation import (
    IMAGE_MEGABYTES,
    Annotation,
    Mark,
    Reader,
    around,
    number,
    require_few,
)
from stripjax.data.formats.yolo_project import NAME_LISTS, class_lists, read_projects
from stripjax.data.listing import Listing, head, read_text
from stripjax.errors import InputError

_ROW = re.compile(rb"(?m)^\W*\d[\d.]*([ \t,]+[-+.\d][-+.\deE]*){4}")
_MOST = 1.5  # a box may pass the edge, but no share of the image is larger than this


def find(listing: Listing) -> list[Path]:
    """In each folder that has rows of numbers, the files that have those or an image."""
    folders: dict[Path, list[Path]] = {}
    for path in listing.files(".txt"):
        if path.name.lower() not in NAME_LISTS:
            folders.setdefault(path.parent, []).append(path)
    ours = {f for f, files in folders.items() if any(_ROW.search(head(p)) for p in files)}

    def is_label(path: Path) -> bool:
        if not listing.has_image_for(path):
            return path.parent in ours and bool(_ROW.search(head(path)))
        return path.parent in ours or "labels" in path.parts or not head(path).strip()

    return [path for files in folders.values() for path in files if ours and is_label(path)]


def reader(listing: Listing) -> Reader:
    projects = read_projects(listing)
    lists, posed = class_lists(listing, projects), any(each.keypoints for each in projects)

    @functools.cache
    def names_in(folder: Path) -> tuple[Path | None, dict[int, str] | None]:
        """The longest of the lists above `folder`, or else of all. They must agree."""
        above = {p: names for p, names in lists.items() if folder.is_relative_to(p.parent)} or lists
        if not above:
            return None, None
        longest = max(above, key=lambda path: len(above[path]))
        for path, names in above.items():
            if not names.items() <= above[longest].items():
                raise InputError(
                    f"its classes are named differently by {longest} and {path}; give the right "
                    "one as the dataset's path, or remove the other"
                )
        return longest, above[longest]

    def read(path: Path) -> list[Annotation]:
        source, names = names_in(path.parent)
        rows = read_text(path, IMAGE_MEGABYTES).rstrip().splitlines()
        require_few(path, rows)
        marks = [
            _mark(path, f"line {line}", row.split()[: 5 if posed else None], source, names)
            for line, row in enumerate(rows, 1)
            if row.strip()
        ]
        return [Annotation(path, marks, by_stem=True, fractions=True, categories=names)]

    return read


def _mark(
    path: Path, line: str, row: list[str], source: Path | None, names: Mapping[int, str] | None
) -> Mark:
    label, *values = (number(path, f"a value in {line}", text) for text in row)
    if max(map(abs, values), default=0) > _MOST:
        raise InputError(
            f"{path}: {line}, {' '.join(row[:5])!r}, has pixel coordinates; YOLO's rows are a "
            "class id, then the centre's x and y, width and height as fractions of the image"
        )
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{path}: {line} has {len(row)} numbers; a box has 5, and a polygon 7, 9 or more"
            + "; is this a file of predictions?" * (len(row) == 6)
        )
    if label < 0 or not label.is_integer():
        raise InputError(f"{path}: {line} has class id {row[0]}, which is not 0, 1, 2 or the like")
    if names is not None and label not in names:
        raise InputError(
            f"{path}: {line} has class id {label:g}, out of range: {source} names "
            f"{len(names)} classes, with ids {min(names)} to {max(names)}"
        )
    name = names[int(label)] if names else str(int(label))
    if len(values) > 4:
        return Mark(name, around(values[::2], values[1::2]))
    x, y, width, height = values
    return Mark(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
