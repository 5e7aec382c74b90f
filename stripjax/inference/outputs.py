"""The tables that `predict` writes. Each takes one image at a time, and keeps none."""

import csv
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TextIO

from stripjax.data.dataset import Dataset
from stripjax.errors import InputError

Record = dict[str, Any]  # an image's `path`, and its `detections` or its `error`
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")  # how a cell that a spreadsheet would run begins


class Table(Protocol):
    def add(self, record: Record) -> None: ...

    def finish(self) -> None: ...


class _Array:
    def __init__(self, file: TextIO, opening: str = "") -> None:
        self._file, self._separator = file, "\n"
        file.write(f"{opening}[")

    def add(self, item: Any) -> None:
        self._file.write(self._separator + json.dumps(item))
        self._separator = ",\n"

    def finish(self, closing: str = "") -> None:
        self._file.write(f"\n]{closing}\n")


class Json:
    def __init__(self, file: TextIO) -> None:
        self._images, self._errors = _Array(file, '{"images": '), list[Record]()

    def add(self, record: Record) -> None:
        (self._errors.append if "error" in record else self._images.add)(record)

    def finish(self) -> None:
        self._images.finish(f', "errors": {json.dumps(self._errors)}}}')


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return "'" * text.lstrip(" ").startswith(_FORMULA) + text


class Csv:
    def __init__(self, file: TextIO) -> None:
        self._rows = csv.writer(file)
        self._rows.writerow(["path", "label", "score", "x1", "y1", "x2", "y2"])

    def add(self, record: Record) -> None:
        for found in record.get("detections", ()):
            cells = as_cell(record["path"]), as_cell(found["label"])
            corners = (f"{value:.2f}" for value in found["box"])
            self._rows.writerow([*cells, f"{found['score']:.4f}", *corners])

    def finish(self) -> None:
        """The last row is the end."""


class CocoIds:
    """Each image's id and classes' ids: a dataset's own, or else file stems and sorted places."""

    def __init__(
        self, paths: Sequence[Path], classes: Sequence[str], dataset: Dataset | None
    ) -> None:
        places = {name: i for i, name in enumerate(sorted(dataset.classes if dataset else classes))}
        if dataset is None:
            stems = Counter(path.stem for path in paths)
            self.of = {str(p): (p.stem if stems[p.stem] == 1 else str(p), places) for p in paths}
            return
        samples = {s.path.resolve(): s for s in dataset.samples if isinstance(s.path, Path)}
        self.of = {}
        for path in paths:
            if (sample := samples.get(path.resolve())) is None:
                raise InputError(f"{path}: is not a labelled image in {dataset.folder}")
            own = {name: number for number, name in (sample.categories or {}).items()}
            image_id: Any = sample.name if sample.image_id is None else sample.image_id
            self.of[str(path)] = image_id, own or places


class Coco:
    def __init__(self, file: TextIO, ids: CocoIds) -> None:
        self._entries, self._ids = _Array(file), ids

    def add(self, record: Record) -> None:
        image_id, categories = self._ids.of[record["path"]]
        for found in record.get("detections", ()):
            if (name := found["label"]) in categories:
                x1, y1, x2, y2 = found["box"]
                ids = {"image_id": image_id, "category_id": categories[name], "category_name": name}
                self._entries.add(
                    ids | {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": found["score"]}
                )

    def finish(self) -> None:
        self._entries.finish()
