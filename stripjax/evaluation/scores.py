"""Average precision by the COCO and YOLOv5 conventions, with precision, recall and confusion."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stripjax.boxes import iou
from stripjax.data.dataset import Sample
from stripjax.evaluation.matching import IOU_THRESHOLDS, match_by_best_overlap, match_greedily
from stripjax.inference.detections import Detections

MIN_SCORE = 0.001  # the threshold to detect at, for scoring
COCO_LIMIT = 100  # detections that count, in each image and class
RECALLS = np.linspace(0, 1, 101)
_CONFIDENCES = np.linspace(0, 1, 1000)
_MEASURES = ("ap50", "ap50_95", "yolov5_ap50", "yolov5_ap50_95", "precision", "recall")


class _Ranked(NamedTuple):
    """Detections over all images, best first; `hits` has a column for each IoU threshold."""

    scores: np.ndarray
    class_ids: np.ndarray
    hits: np.ndarray

    @classmethod
    def merge(cls, images: Sequence["_Ranked"]) -> "_Ranked":
        merged = cls(*map(np.concatenate, zip(*images, strict=True)))
        return merged.select(np.argsort(-merged.scores, kind="stable"))

    def select(self, rows: np.ndarray) -> "_Ranked":
        return _Ranked(*(column[rows] for column in self))

    def curves(self, truths: int) -> tuple[np.ndarray, np.ndarray]:
        """Recall and precision after each detection, as (IoU thresholds, detections)."""
        found = self.hits.T.cumsum(1)
        return found / truths, found / np.arange(1, found.shape[1] + 1)


@dataclasses.dataclass(frozen=True)
class Scores:
    summary: dict[str, Any]  # what `stripjax eval --json` prints
    curves: dict[str, np.ndarray]  # each labelled class's precision at `RECALLS`, for IoU 0.5


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]


def _coco_curve(recall: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Precision at `RECALLS`, in steps, and zero beyond the highest recall."""
    return np.append(_envelope(precision), 0)[np.searchsorted(recall, RECALLS)]


def _yolov5_ap(recall: np.ndarray, precision: np.ndarray) -> float:
    """The area under straight lines, which run on from the highest recall down to (1, 0)."""
    if not len(recall):
        return 0.0
    curve = np.interp(RECALLS, np.r_[0, recall, 1], _envelope(np.r_[1, precision, 0]))
    return float(np.trapezoid(curve, RECALLS))


def _by_confidence(ranked: _Ranked, truths: int) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall at IoU 0.5, for each of `_CONFIDENCES`."""
    if not len(ranked.scores):
        return np.zeros_like(_CONFIDENCES), np.zeros_like(_CONFIDENCES)
    recall, precision = ranked.curves(truths)
    return (
        np.interp(-_CONFIDENCES, -ranked.scores, precision[0], left=1),
        np.interp(-_CONFIDENCES, -ranked.scores, recall[0], left=0),
    )


def _best_f1(precision: np.ndarray, recall: np.ndarray) -> int:
    """The position in `_CONFIDENCES` where the classes' mean F1, smoothed, peaks."""
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-16)).mean(0)
    return int(np.convolve(np.pad(f1, 50, "edge"), np.ones(101), "valid").argmax())


def _match(sample: Sample, found: Detections) -> tuple[_Ranked, _Ranked]:
    """One image's detections, judged by COCO's rule and by YOLOv5's."""
    same_class = found.class_ids[:, None] == sample.labels[None]
    overlaps = iou(found.boxes[:, None], sample.boxes[None]) * same_class
    counted = np.ones(len(found), bool)
    for crowded in np.flatnonzero(np.bincount(found.class_ids) > COCO_LIMIT):
        counted[np.flatnonzero(found.class_ids == crowded)[COCO_LIMIT:]] = False
    coco = match_greedily(overlaps[counted], IOU_THRESHOLDS) >= 0
    return (
        _Ranked(found.scores[counted], found.class_ids[counted], coco),
        _Ranked(found.scores, found.class_ids, match_by_best_overlap(overlaps, IOU_THRESHOLDS)),
    )


def score(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> Scores:
    """Scores each sample's detections. Classes with no true box are left out of the means."""
    matched = [_match(*pair) for pair in zip(samples, detections, strict=True)]
    coco, yolov5 = map(_Ranked.merge, zip(*matched, strict=True))
    truths = np.bincount(np.concatenate([s.labels for s in samples]), minlength=len(classes))
    rows: dict[str, dict[str, Any]] = {
        name: {"boxes": int(count), **dict.fromkeys(_MEASURES)}
        for name, count in zip(classes, truths, strict=True)
    }
    curves, operating = {}, []
    for class_id in np.flatnonzero(truths).tolist():
        name, count = classes[class_id], truths[class_id]
        strict, generous = (r.select(r.class_ids == class_id) for r in (coco, yolov5))
        steps = np.array(list(map(_coco_curve, *strict.curves(count))))
        areas = list(map(_yolov5_ap, *generous.curves(count)))
        rows[name].update(
            ap50=float(steps[0].mean()),
            ap50_95=float(steps.mean()),
            yolov5_ap50=areas[0],
            yolov5_ap50_95=float(np.mean(areas)),
        )
        curves[name] = steps[0]
        operating.append(_by_confidence(generous, count))

    precision, recall = np.stack(operating, axis=1)
    peak = _best_f1(precision, recall)
    for i, name in enumerate(curves):
        rows[name].update(precision=float(precision[i, peak]), recall=float(recall[i, peak]))
    means = {
        measure.replace("ap", "map"): float(np.mean([rows[name][measure] for name in curves]))
        for measure in _MEASURES
    }
    counts = {"images": len(samples), "boxes": int(truths.sum())}
    confidence = float(_CONFIDENCES[peak])
    return Scores({**means, "confidence": confidence, **counts, "per_class": rows}, curves)


def confusion(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: int, threshold: float
) -> np.ndarray:
    """Counts by (true, predicted) class at IoU 0.5. The last row and column are background."""
    table = np.zeros((classes + 1, classes + 1), int)
    for sample, candidates in zip(samples, detections, strict=True):
        found = candidates.select(candidates.scores > threshold)
        overlaps = iou(found.boxes[:, None], sample.boxes[None])
        matches = match_greedily(overlaps, IOU_THRESHOLDS[:1])[:, 0]
        np.add.at(table, (np.append(sample.labels, classes)[matches], found.class_ids), 1)
        np.add.at(table[:, classes], np.delete(sample.labels, matches[matches >= 0]), 1)
    return table


def format_table(summary: dict[str, Any]) -> str:
    """A summary as aligned text: the means, then a row for each class."""
    means = {measure: summary[measure.replace("ap", "map")] for measure in _MEASURES}
    rows = [("all", {"boxes": summary["boxes"], **means}), *summary["per_class"].items()]
    width = max(5, *(len(name) for name, _ in rows))
    titles = ("AP50", "AP50-95", "v5 AP50", "v5 AP50-95", "precision", "recall")
    lines = [f"{'class':<{width}} {'boxes':>6}" + "".join(f"{title:>11}" for title in titles)]
    for name, row in rows:
        cells = ("-" if row[measure] is None else f"{row[measure]:.3f}" for measure in _MEASURES)
        lines.append(f"{name:<{width}} {row['boxes']:>6}" + "".join(f"{c:>11}" for c in cells))
    return "\n".join(lines)
