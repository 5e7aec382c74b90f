"""Reading detections from a file in COCO's results format."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stripjax.boxes import from_corner_sizes
from stripjax.data.dataset import Dataset, Sample
from stripjax.errors import InputError
from stripjax.files import read_json
from stripjax.inference.detections import Detections


def read_predictions(path: Path, dataset: Dataset, samples: Sequence[Sample]) -> list[Detections]:
    """Each of `samples`' detections. Those on the dataset's other images are passed over.

    `image_id` is the dataset's own or an image's file stem. `category_id` is the dataset's own or,
    in a format that has none, a position among the sorted class names. A `category_name`
    overrules it.
    """
    entries = read_json(path)
    if not isinstance(entries, list):
        raise InputError(f"{path}: must be a list of image_id, category_id, bbox and score objects")
    rows: dict[Sample, list[list[float]]] = {sample: [] for sample in samples}
    by_id = _by_id(dataset.samples) | _by_id(samples)  # each split may number its images anew
    positions = {name: position for position, name in enumerate(dataset.classes)}
    by_position, touched = dict(enumerate(dataset.classes)), set()
    for number, entry in enumerate(entries, 1):
        try:
            image_id, category, row = _parse(entry)
            if image_id not in by_id:
                raise ValueError(f"image_id {image_id!r} is not an image in {dataset.folder}")
            sample, *others = by_id[image_id]
            if others and sample in rows:
                raise ValueError(
                    f"image_id {image_id!r} is both {sample.name} and {others[0].name}"
                )
            names = sample.categories or by_position
            if isinstance(named := entry.get("category_name"), str):
                names = {category: named}
            if category not in names:
                known = f"from {min(names)} to {max(names)}"
                raise ValueError(f"category_id {category!r} is not {known}, or not declared")
        except KeyError as error:
            raise InputError(f"{path}: detection {number} has no {error}") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: detection {number}: {error}") from error
        touched.add(sample)
        if sample in rows and names[category] in positions:  # a class with no boxes has no score
            rows[sample].append([*row, positions[names[category]]])

    if entries and not touched & rows.keys():
        raise InputError(f"{path}: has no detection on the images to be scored; see --split")
    found = []
    for sample in samples:
        table = np.array(rows[sample], float).reshape(-1, 6)
        table = table[np.argsort(-table[:, 4], kind="stable")]
        boxes = from_corner_sizes(table[:, :4])
        found.append(Detections(boxes, table[:, 4], table[:, 5].astype(int), dataset.classes))
    return found


def _by_id(samples: Sequence[Sample]) -> dict[Any, list[Sample]]:
    by_id: dict[Any, list[Sample]] = {}
    for sample in samples:
        stem = sample.path.stem
        # Tools write the stem 000042 as the number 42.
        number = int(stem) if sample.image_id is None and stem.isdecimal() else sample.image_id
        for key in {stem, sample.name, number} - {None}:
            by_id.setdefault(key, []).append(sample)
    return by_id


def _parse(entry: Any) -> tuple[Any, Any, list[float]]:
    if not isinstance(entry, dict):
        raise TypeError("not an object")
    bbox, category = entry["bbox"], entry["category_id"]
    row = [float(value) for value in (*bbox, entry["score"])]
    if len(row) != 5 or not all(map(math.isfinite, row)) or min(row[2:4]) < 0:
        raise ValueError("needs a finite score and a bbox of x, y, width, height")
    return entry["image_id"], category, row
