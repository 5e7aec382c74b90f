"""A model's worst misses and false alarms, and the labels that it most doubts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stripjax.boxes import iou, share_inside
from stripjax.data.dataset import Sample
from stripjax.evaluation.matching import IOU_THRESHOLDS, find_pairs, match_greedily
from stripjax.evaluation.tables import excused, tables
from stripjax.inference.detections import Detections

_APART = 0.1  # the overlap below which two boxes are about different things
_OFF = "the label's box may be off"  # the least grave doubt


class Mistake(NamedTuple):
    gravity: tuple[float, ...]
    sample: Sample
    found: Detections  # in that sample, above the thresholds
    box: np.ndarray
    remark: str


class Mistakes(NamedTuple):
    """Each list has the worst first, and at most one from an image."""

    misses: list[Mistake]
    false_alarms: list[Mistake]
    doubts: list[Mistake]


def find_mistakes(
    samples: Sequence[Sample], detections: Sequence[Detections], thresholds: Mapping[str, float]
) -> Mistakes:
    """`detections` go down to the score that AP needs, and `thresholds` has their classes."""
    classes = list(thresholds)
    shown = [each.above(list(thresholds.values())) for each in detections]
    true, found = tables(samples, shown)
    scores = np.concatenate([each.scores for each in shown])
    true_groups, groups = (table.images * len(classes) + table.labels for table in (true, found))
    pairs = find_pairs(found.boxes, groups, true.boxes, true_groups)
    (matches,) = match_greedily(pairs, len(groups), IOU_THRESHOLDS[:1])
    missed = ~np.isin(np.arange(len(true.boxes)), matches)

    misses = []
    for image, box, label in zip(*(column[missed] for column in true), strict=True):
        every, passes = detections[image], not len(shown[image])
        near = (every.class_ids == label) & (iou(box, every.boxes) >= _APART)
        best = every.scores[near].max(initial=0)
        why = "boxed otherwise" if best > thresholds[classes[label]] else f"scored only {best:.3f}"
        remark = f"{classes[label]}, {why if best else 'not seen'}" + "; the frame passes" * passes
        misses.append(Mistake((passes, -best), samples[image], shown[image], box, remark))

    # A doubt needs a detection as sure as half of the right ones of its class.
    right = [scores[(matches >= 0) & (found.labels == label)] for label in range(len(classes))]
    sure = [np.median(each) if len(each) else np.inf for each in right]
    alarms, doubts = [], []
    for row in np.flatnonzero((matches < 0) & (excused(samples, found, len(classes)) == 0)):
        image, box, label = (column[row] for column in found)
        clean, claim = not len(samples[image].boxes), f"{classes[label]} at {scores[row]:.2f}"
        place = samples[image], shown[image], box
        alarms.append(Mistake((clean, scores[row]), *place, claim + " on a clean frame" * clean))
        if scores[row] >= sure[label]:
            own = true.images == image
            names = [classes[other] for other in true.labels[own]]
            if doubt := _doubt(box, classes[label], true.boxes[own], names, missed[own]):
                doubts.append(
                    Mistake((doubt != _OFF, scores[row] / sure[label]), *place, f"{claim}: {doubt}")
                )
    return Mistakes(*map(_worst_first, (misses, alarms, doubts)))


def _doubt(
    box: np.ndarray, name: str, boxes: np.ndarray, names: Sequence[str], missed: np.ndarray
) -> str | None:
    """What may be wrong with an image's labels, given a sure detection that matches none."""
    overlaps, others = iou(box, boxes), np.broadcast_to(box, boxes.shape)
    shares = np.maximum(share_inside(others, boxes), share_inside(boxes, others))
    if (shares < _APART).all():
        return "a label may be missing"
    nearest = int(overlaps.argmax())
    if not missed[nearest]:
        return None
    if names[nearest] == name:
        return _OFF
    return f"labelled {names[nearest]}" if overlaps[nearest] >= IOU_THRESHOLDS[0] else None


def _worst_first(mistakes: list[Mistake]) -> list[Mistake]:
    worst: dict[Sample, Mistake] = {}
    for mistake in sorted(mistakes, key=lambda each: each.gravity, reverse=True):
        worst.setdefault(mistake.sample, mistake)
    return list(worst.values())
