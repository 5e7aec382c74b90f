"""Deciding which detections are right, for all images at once.

Detections and truths are numbered through all images, each image's best-scored detection first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stripjax.boxes import iou

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class Pairs(NamedTuple):
    """Detections and truths that overlap enough to be matched."""

    detections: np.ndarray
    truths: np.ndarray
    overlaps: np.ndarray

    def select(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(column[rows] for column in self))

    def by_preference(self, last_of_equals: bool) -> "Pairs":
        """Sorted by detection, and for each from its best truth to its worst."""
        ties = -self.truths if last_of_equals else self.truths
        return self.select(np.lexsort((ties, -self.overlaps, self.detections)))


def find_pairs(
    boxes: np.ndarray,
    groups: np.ndarray,
    true_boxes: np.ndarray,
    true_groups: np.ndarray,
    overlap: Callable[[np.ndarray, np.ndarray], np.ndarray] = iou,
) -> Pairs:
    """Compares each detection with the truths of its group, such as its image and class."""
    order = np.argsort(true_groups, kind="stable")
    starts, ends = (np.searchsorted(true_groups[order], groups, side) for side in ("left", "right"))
    rows, found = np.arange(len(boxes)), [Pairs(order[:0], order[:0], np.zeros(0))]
    while len(rows := rows[starts[rows] < ends[rows]]):  # each with the next truth of its group
        truths = order[starts[rows]]
        pairs = Pairs(rows, truths, overlap(boxes[rows], true_boxes[truths]))
        found.append(pairs.select(pairs.overlaps >= IOU_THRESHOLDS[0]))
        starts[rows] += 1
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def _first_choices(pairs: Pairs) -> np.ndarray:
    return np.diff(pairs.detections, prepend=-1) != 0


def _first_suitors(pairs: Pairs) -> np.ndarray:
    """Whether each pair has the best-scored detection of all the pairs of its truth."""
    best = np.full(pairs.truths.max(initial=0) + 1, np.iinfo(int).max)
    np.minimum.at(best, pairs.truths, pairs.detections)
    return best[pairs.truths] == pairs.detections


def match_greedily(pairs: Pairs, count: int, thresholds: np.ndarray) -> np.ndarray:
    """COCO's rule: each detection in turn takes the best truth that is still free.

    Returns (thresholds, `count` detections): the truth taken, or -1.
    """
    matches = np.full((len(thresholds), count), -1, np.int32)
    pairs = pairs.by_preference(last_of_equals=True)  # as pycocotools does
    for taken, threshold in zip(matches, thresholds, strict=True):
        left = pairs = pairs.select(pairs.overlaps >= threshold)
        while len(left.truths):
            # A detection need not wait its turn if no better one wants its first choice.
            settled = left.select(_first_choices(left) & _first_suitors(left))
            taken[settled.detections] = settled.truths
            left = left.select((taken[left.detections] < 0) & ~np.isin(left.truths, settled.truths))
    return matches


def match_by_best_overlap(pairs: Pairs, count: int, thresholds: np.ndarray) -> np.ndarray:
    """YOLOv5's rule: each detection tries only its best truth, which keeps its first suitor.

    Returns (thresholds, `count` detections): whether the detection is right.
    """
    hits = np.zeros((len(thresholds), count), bool)
    pairs = pairs.by_preference(last_of_equals=False)
    pairs = pairs.select(_first_choices(pairs))
    for right, threshold in zip(hits, thresholds, strict=True):
        pairs = pairs.select(pairs.overlaps >= threshold)
        right[pairs.detections[_first_suitors(pairs)]] = True
    return hits
