"""Average precision by the COCO and YOLOv5 conventions, with precision, recall and confusion."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stripjax.data.dataset import Sample
from stripjax.evaluation.matching import (
    IOU_THRESHOLDS,
    find_pairs,
    match_by_best_overlap,
    match_greedily,
)
from stripjax.evaluation.tables import excused, tables
from stripjax.inference.detections import Detections

MIN_SCORE = 0.001  # the threshold to detect at, for scoring
COCO_LIMIT = 100  # detections that count, in each image and class
MEAN_APS = ("map50", "map50_95", "yolov5_map50", "yolov5_map50_95")  # keys of a summary
RECALLS = np.linspace(0, 1, 101)
_CONFIDENCES = np.linspace(0, 1, 1000)
MEASURES = ("ap50", "ap50_95", "yolov5_ap50", "yolov5_ap50_95", "precision", "recall")


class Ranking(NamedTuple):
    """One class's detections from the best down, as COCO judges them."""

    truths: np.ndarray  # the image of each true box
    # For each IoU threshold, whether each detection is right, and its row in the arrays below.
    verdicts: list[tuple[np.ndarray, np.ndarray]]
    images: np.ndarray
    scores: np.ndarray


@dataclasses.dataclass(frozen=True)
class Scores:
    summary: dict[str, Any]
    curves: dict[str, np.ndarray]  # each labelled class's precision at `RECALLS`, for IoU 0.5
    rankings: dict[str, Ranking]  # of the same classes


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]


def _coco_curve(hits: np.ndarray, truths: int) -> np.ndarray:
    """Precision at `RECALLS`, in steps, and zero beyond the highest recall.

    `hits` says whether each of a class's detections is right, from the best score down.
    """
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    return np.append(_envelope(found / ranks), 0)[np.searchsorted(found / truths, RECALLS)]


def _running(hits: np.ndarray, truths: int, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision after the detections at the given positions."""
    found = np.searchsorted(np.flatnonzero(hits), after, "right")
    return found / truths, found / (after + 1)


def _yolov5_ap(hits: np.ndarray, truths: int) -> float:
    """The area under straight lines, which run on from the highest recall down to (1, 0)."""
    if not len(hits):
        return 0.0
    # The misses within a run of misses lie on one vertical line, and shape nothing.
    corners = np.flatnonzero(hits | np.append(hits[1:], True))
    recall, precision = _running(hits, truths, corners)
    curve = np.interp(RECALLS, np.r_[0, recall, 1], _envelope(np.r_[1, precision, 0]))
    return float(np.trapezoid(curve, RECALLS))


def _by_confidence(
    hits: np.ndarray, scores: np.ndarray, truths: int
) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall for each of `_CONFIDENCES`."""
    if not len(hits):
        return np.zeros_like(_CONFIDENCES), np.zeros_like(_CONFIDENCES)
    recall, precision = _running(hits, truths, np.arange(len(hits)))
    return (
        np.interp(-_CONFIDENCES, -scores, precision, left=1),
        np.interp(-_CONFIDENCES, -scores, recall, left=0),
    )


def _best_f1(precision: np.ndarray, recall: np.ndarray) -> int:
    """The position in `_CONFIDENCES` where the classes' mean F1, smoothed, peaks."""
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-16)).mean(0)
    return int(np.convolve(np.pad(f1, 50, "edge"), np.ones(101), "valid").argmax())


def _within_limit(groups: np.ndarray) -> np.ndarray:
    """Whether each detection is among the first `COCO_LIMIT` of its group."""
    crowded = np.flatnonzero(np.bincount(groups)[groups] > COCO_LIMIT)
    crowded = crowded[np.argsort(groups[crowded], kind="stable")]
    ranks = np.arange(len(crowded)) - np.searchsorted(groups[crowded], groups[crowded])
    counted = np.ones(len(groups), bool)
    counted[crowded[ranks >= COCO_LIMIT]] = False
    return counted


def score(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> Scores:
    """Scores each sample's detections. Classes with no true box are left out of the means."""
    true, found = tables(samples, detections)
    true_groups, groups = (table.images * len(classes) + table.labels for table in (true, found))
    pairs, counted = find_pairs(found.boxes, groups, true.boxes, true_groups), _within_limit(groups)
    coco = match_greedily(pairs.select(counted[pairs.detections]), len(groups), IOU_THRESHOLDS) >= 0
    yolov5 = match_by_best_overlap(pairs, len(groups), IOU_THRESHOLDS)
    scores = np.concatenate([each.scores for each in detections])
    truths = np.bincount(true.labels, minlength=len(classes))
    rows: dict[str, dict[str, Any]] = {
        name: {"boxes": int(count), **dict.fromkeys(MEASURES)}
        for name, count in zip(classes, truths, strict=True)
    }
    excuses = excused(samples, found, len(classes))

    def judged(hits: np.ndarray, ranked: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each IoU threshold, whether each detection that counts is right, and which it is."""
        hits, overlaps = hits.take(ranked, 1), excuses[ranked]
        if not overlaps.any():
            return [(right, ranked) for right in hits]
        counts = hits | (overlaps[None] < IOU_THRESHOLDS[:, None])
        return [(right[rows], ranked[rows]) for right, rows in zip(hits, counts, strict=True)]

    curves, rankings, operating = {}, {}, []
    for class_id in np.flatnonzero(truths).tolist():
        name, count = classes[class_id], truths[class_id]
        ranked = np.flatnonzero(found.labels == class_id)
        ranked = ranked[np.argsort(-scores[ranked], kind="stable")]
        strict, generous = judged(coco, ranked[counted[ranked]]), judged(yolov5, ranked)
        steps = np.array([_coco_curve(hits, count) for hits, _ in strict])
        areas = [_yolov5_ap(hits, count) for hits, _ in generous]
        rows[name].update(
            ap50=float(steps[0].mean()),
            ap50_95=float(steps.mean()),
            yolov5_ap50=areas[0],
            yolov5_ap50_95=float(np.mean(areas)),
        )
        curves[name] = steps[0]
        rankings[name] = Ranking(true.images[true.labels == class_id], strict, found.images, scores)
        operating.append(_by_confidence(generous[0][0], scores[generous[0][1]], count))

    precision, recall = np.stack(operating, axis=1)
    peak = _best_f1(precision, recall)
    for i, name in enumerate(curves):
        rows[name].update(precision=float(precision[i, peak]), recall=float(recall[i, peak]))
    means = {
        measure.replace("ap", "map"): float(np.mean([rows[name][measure] for name in curves]))
        for measure in MEASURES
    }
    counts = {"images": len(samples), "boxes": int(truths.sum())}
    confidence = float(_CONFIDENCES[peak])
    return Scores(
        {**means, "confidence": confidence, **counts, "per_class": rows}, curves, rankings
    )


def confusion(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: int
) -> np.ndarray:
    """Counts by (true, predicted) class at IoU 0.5. The last row and column are background."""
    table = np.zeros((classes + 1, classes + 1), int)
    true, found = tables(samples, detections)
    pairs = find_pairs(found.boxes, found.images, true.boxes, true.images)
    (matches,) = match_greedily(pairs, len(found.labels), IOU_THRESHOLDS[:1])
    counts = (matches >= 0) | (excused(samples, found, classes) == 0)
    np.add.at(table, (np.append(true.labels, classes)[matches], found.labels), counts)
    np.add.at(table[:, classes], np.delete(true.labels, matches[matches >= 0]), 1)
    return table
