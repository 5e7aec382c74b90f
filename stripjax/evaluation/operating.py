"""Operating points: fitting each class's threshold, and what a line would see at them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stripjax.data.dataset import Sample
from stripjax.evaluation.intervals import bootstrap, mean_aps, unseen_share
from stripjax.evaluation.scores import MIN_SCORE, Ranking, Scores
from stripjax.inference.detections import Detections

_FEW = 10  # boxes, below which a class's threshold is a guess
_KEEN = 0.1  # of the way up a gap in the scores: for a recall, any slack goes against misses


def fit_thresholds(
    scores: Scores, before: Mapping[str, float], recall: float = 0
) -> tuple[dict[str, float], list[str]]:
    """Each class's threshold for its best F1, or for `recall`; and what a user should know.

    A class of which nothing was found takes the median of the others, or else stays as `before`.
    """
    fitted, notes, few = {}, [], []
    needed = max(_FEW, round(1 / (1 - recall))) if recall < 1 else _FEW  # to miss even one
    for name in before:
        ranking = scores.rankings.get(name)
        if ranking and ranking.verdicts[0][0].any():
            fitted[name], reached = _fit(ranking, recall)
            few += [name] * (len(ranking.truths) < needed)
            if reached < recall:
                notes.append(f"{name} reaches a recall of only {reached:.2f}, not {recall:g}.")
    if few:
        notes.append(
            f"Thresholds rest on fewer than {needed} validation boxes for: {', '.join(few)}."
        )
    if rest := [name for name in before if name not in fitted]:
        notes.append(f"No validation box was found to fit a threshold for: {', '.join(rest)}.")
    usual = float(np.median([*fitted.values()] or [*before.values()]))
    return {name: fitted.get(name, usual if fitted else before[name]) for name in before}, notes


def _fit(ranking: Ranking, recall: float) -> tuple[float, float]:
    """The threshold, between the last score kept and the next, and its recall."""
    hits, rows = ranking.verdicts[0]
    scores, truths = ranking.scores[rows], len(ranking.truths)
    below = np.append(scores[1:], min(MIN_SCORE, scores[-1] / 2))
    ends = np.flatnonzero(scores > below)  # no threshold falls between equal scores
    right = np.cumsum(hits)[ends]
    merit = np.minimum(right / truths, recall) if recall else right / (ends + 1 + truths)
    best = merit.argmax()
    low, high = below[ends[best]], scores[ends[best]]
    share = _KEEN if recall else 0.5
    return float(low + share * (high - low)), float(right[best] / truths)


def assess(
    scores: Scores,
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    thresholds: Mapping[str, float] | None,
) -> dict[str, Any]:
    """The summary of `scores` with intervals and, given thresholds, with the rates at them."""
    intervals = bootstrap(len(samples), mean_aps(scores.rankings, len(samples)))
    if thresholds is None:
        return scores.summary | {"intervals": intervals}
    per_class = {
        name: row | _at_threshold(scores.rankings.get(name), thresholds.get(name))
        for name, row in scores.summary["per_class"].items()
    }
    alarms = [
        len(found.above([thresholds[name] for name in found.classes])) for found in detections
    ]
    frames, spans = frame_rates(samples, np.array(alarms))
    return scores.summary | {
        "per_class": per_class,
        "frames": frames,
        "intervals": intervals | spans,
    }


def _at_threshold(ranking: Ranking | None, threshold: float | None) -> dict[str, float | None]:
    precision = recall = None
    if ranking and threshold is not None:
        hits, rows = ranking.verdicts[0]
        kept = hits[ranking.scores[rows] > threshold]
        precision, recall = (
            float(kept.mean()) if len(kept) else None,
            float(kept.sum() / len(ranking.truths)),
        )
    return {
        "threshold": threshold,
        "precision_at_threshold": precision,
        "recall_at_threshold": recall,
    }


def frame_rates(
    samples: Sequence[Sample], alarms: np.ndarray
) -> tuple[dict[str, Any], dict[str, list[float]]]:
    """The rates and their intervals, from each frame's count of alarms. A rate of none is None."""
    defective = np.array([sample.scorable for sample in samples])
    clean = np.array([not (len(sample.boxes) or sample.crowds) for sample in samples])
    events = {
        "missed_share": (alarms == 0)[defective],
        "false_alarms_per_clean_frame": alarms[clean],
        "flagged_clean_share": (alarms > 0)[clean],
    }
    rates: dict[str, Any] = {"defective": int(defective.sum()), "clean": int(clean.sum())}
    intervals = {}
    for name, values in events.items():
        rates[name] = float(values.mean()) if len(values) else None
        if len(values):
            intervals[name] = _interval_of_mean(values)
    return rates, intervals


def _interval_of_mean(values: np.ndarray) -> list[float]:
    count = len(values)
    if not values.any():
        return [0.0, unseen_share(count)]
    if values.dtype == bool and values.all():
        return [1 - unseen_share(count), 1.0]
    return bootstrap(count, lambda counts: {"mean": values @ counts / count})["mean"]
