"""What a detector finds in one image."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from stripjax.data.images import ImageFile


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    """Boxes as (x1, y1, x2, y2) in the image's own pixels, with the best score first."""

    boxes: np.ndarray  # (N, 4)
    scores: np.ndarray  # (N,)
    class_ids: np.ndarray  # (N,) positions in `classes`
    classes: tuple[str, ...]
    path: ImageFile | None = None  # of the image, if it was a file

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def labels(self) -> list[str]:
        """Each detection's class name."""
        return [self.classes[i] for i in self.class_ids]

    def select(self, rows: np.ndarray) -> "Detections":
        """The detections at the given positions, or where a mask is true."""
        columns = self.boxes[rows], self.scores[rows], self.class_ids[rows]
        return Detections(*columns, self.classes, self.path)

    def above(self, thresholds: Sequence[float] | np.ndarray) -> "Detections":
        """Those whose scores exceed their classes' thresholds."""
        return self.select(self.scores > np.asarray(thresholds)[self.class_ids])

    def to_json(self) -> list[dict[str, Any]]:
        return [
            {"box": box, "score": score, "label": label}
            for box, score, label in zip(
                self.boxes.tolist(), self.scores.tolist(), self.labels, strict=True
            )
        ]
