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

    `image_id` is an image's file stem, and `category_id` a position among the sorted class names.
    """
    entries = read_json(path)
    if not isinstance(entries, list):
        raise InputError(f"{path}: must be a list of image_id, category_id, bbox and score objects")
    rows: dict[str, list[list[float]]] = {sample.name: [] for sample in dataset.samples}
    # Tools write the stem 000042 as the number 42.
    by_id: dict[Any, list[list[float]]] = {int(n): r for n, r in rows.items() if n.isdecimal()}
    by_id.update(rows)
    for number, entry in enumerate(entries, 1):
        try:
            image_id, row = _parse(entry, len(dataset.classes))
            if image_id not in by_id:
                raise ValueError(f"image_id {image_id!r} is not an image in {dataset.folder}")
        except KeyError as error:
            raise InputError(f"{path}: detection {number} has no {error}") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: detection {number}: {error}") from error
        by_id[image_id].append(row)

    found = []
    for sample in samples:
        table = np.array(rows[sample.name], float).reshape(-1, 6)
        table = table[np.argsort(-table[:, 4], kind="stable")]
        boxes = from_corner_sizes(table[:, :4])
        found.append(Detections(boxes, table[:, 4], table[:, 5].astype(int), dataset.classes))
    return found


def _parse(entry: Any, classes: int) -> tuple[Any, list[float]]:
    if not isinstance(entry, dict):
        raise TypeError("not an object")
    bbox, category = entry["bbox"], entry["category_id"]
    if category not in range(classes):
        raise ValueError(f"category_id {category!r} is not from 0 to {classes - 1}")
    row = [float(value) for value in (*bbox, entry["score"], category)]
    if len(row) != 6 or not all(map(math.isfinite, row)) or min(row[2:4]) < 0:
        raise ValueError("needs a finite score and a bbox of x, y, width, height")
    return entry["image_id"], row
