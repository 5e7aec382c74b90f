"""Labelled images, whatever format they were read from."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from stripjax.data.images import ImageFile
from stripjax.data.problems import Problems

Box = tuple[float, ...]  # x1, y1, x2, y2


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    name: str  # unique in its dataset: the image's file stem, or its path where stems repeat
    path: ImageFile
    shape: tuple[int, int]  # height, width
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2 in the image's pixels
    labels: np.ndarray  # (N,): positions in `Dataset.classes`
    difficult: tuple[int, ...] = ()  # the rows of `boxes` that are trained on but not scored
    crowds: tuple[tuple[int, Box], ...] = ()  # labels and regions in which detections do not count
    origin: Path = Path()  # the file that labels it
    relative: str = ""  # the image's path inside the dataset
    image_id: int | str | None = None  # the format's own
    categories: Mapping[int, str] | None = None  # the format's own class ids
    corner: tuple[int, int] | None = None  # of a tile: its left and top in the image at `path`

    @property
    def mark(self) -> str:
        """Recognises a sample with boxes in any folder. Names alone recur in unrelated datasets."""
        facts = self.name.encode() + self.boxes.astype("<f4").tobytes()
        return hashlib.sha256(facts).hexdigest()[:12]

    @property
    def scorable(self) -> bool:
        """Whether it has a box that a detector must find."""
        return len(self.boxes) > len(self.difficult)

    def renumbered(self, labels: np.ndarray) -> "Sample":
        """The same, with class `i` now called `labels[i]`."""
        crowds = tuple((int(labels[label]), box) for label, box in self.crowds)
        return dataclasses.replace(self, labels=labels[self.labels], crowds=crowds)


Splits = dict[str, list[Sample]]


@dataclasses.dataclass(frozen=True)
class Dataset:
    folder: Path
    classes: tuple[str, ...]  # those that have boxes, sorted
    samples: tuple[Sample, ...]  # sorted by name
    format: str = ""
    splits: Splits = dataclasses.field(default_factory=dict)  # its own, by its own names
    problems: Problems = dataclasses.field(default_factory=Problems)

    def count_boxes(self, samples: Sequence[Sample]) -> np.ndarray:
        """For each class."""
        labels = np.concatenate([np.zeros(0, int), *(sample.labels for sample in samples)])
        return np.bincount(labels, minlength=len(self.classes))
