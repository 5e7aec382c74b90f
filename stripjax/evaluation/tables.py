"""All images' true and found boxes, as columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stripjax.boxes import iou, share_inside
from stripjax.data.dataset import Sample
from stripjax.evaluation.matching import find_pairs
from stripjax.inference.detections import Detections


class Table(NamedTuple):
    """The boxes of all images, one a row."""

    images: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray

    @classmethod
    def join(cls, images: Sequence[tuple[np.ndarray, np.ndarray]]) -> "Table":
        boxes, labels = zip(*images, strict=True)
        numbers = np.arange(len(labels)).repeat(list(map(len, labels)))
        return cls(numbers, np.concatenate(boxes), np.concatenate(labels))


def tables(samples: Sequence[Sample], detections: Sequence[Detections]) -> tuple[Table, Table]:
    """The boxes to find, which difficult ones are not, and those that were found."""

    def scored(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        rows = (
            np.delete(np.arange(len(sample.boxes)), sample.difficult) if sample.difficult else ...
        )
        return sample.boxes[rows], sample.labels[rows]

    both = list(zip(samples, detections, strict=True))
    return (
        Table.join([scored(sample) for sample, _ in both]),
        Table.join([(found.boxes, found.class_ids) for _, found in both]),
    )


def excused(samples: Sequence[Sample], found: Table, classes: int) -> np.ndarray:
    """Each detection's best overlap with a difficult box or a crowd of its class.

    Up to that IoU threshold, a detection that matches nothing is neither right nor wrong.
    """
    numbered = list(enumerate(samples))
    difficult = [(i, s.labels[row], *s.boxes[row]) for i, s in numbered for row in s.difficult]
    crowds = [(i, label, *box) for i, s in numbered for label, box in s.crowds]
    best = np.zeros(len(found.boxes))
    for rows, overlap in ((np.array(difficult), iou), (np.array(crowds), share_inside)):
        if len(rows):
            groups = found.images * classes + found.labels
            pairs = find_pairs(
                found.boxes, groups, rows[:, 2:], rows[:, :2] @ (classes, 1), overlap
            )
            np.maximum.at(best, pairs.detections, pairs.overlaps)
    return best
