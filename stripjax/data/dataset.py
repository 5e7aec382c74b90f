"""Labelled images, whatever format they were read from."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    name: str  # the image's file stem, unique in its dataset
    path: Path
    shape: tuple[int, int]  # height, width
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2 in the image's pixels
    labels: np.ndarray  # (N,): positions in `Dataset.classes`

    @property
    def mark(self) -> str:
        """Recognises a sample with boxes in any folder. Names alone recur in unrelated datasets."""
        facts = self.name.encode() + self.boxes.astype("<f4").tobytes()
        return hashlib.sha256(facts).hexdigest()[:12]


@dataclasses.dataclass(frozen=True)
class Dataset:
    folder: Path
    classes: tuple[str, ...]  # sorted
    samples: tuple[Sample, ...]  # sorted by name
