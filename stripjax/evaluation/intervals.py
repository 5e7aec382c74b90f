"""95% intervals by the bootstrap: whole images are drawn again, with replacement."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from scipy.sparse import csr_array

from stripjax.evaluation.scores import RECALLS, Ranking

DRAWS = 1000
_AT_ONCE = 100
_TAIL = 0.025

# From how often each image is in each draw, (images, draws), to each draw's values by name.
Statistics = Callable[[np.ndarray], Mapping[str, np.ndarray]]


def bootstrap(images: int, statistics: Statistics) -> dict[str, list[float]]:
    """The same images always get the same draws. A draw whose value is NaN is left out."""
    parts = [statistics(counts) for counts in _draws(images)]
    return {
        name: np.nanquantile([part[name] for part in parts], [_TAIL, 1 - _TAIL]).tolist()
        for name in parts[0]
    }


def _draws(images: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for _ in range(DRAWS // _AT_ONCE):
        picks = rng.integers(images, size=(images, _AT_ONCE)) * _AT_ONCE + np.arange(_AT_ONCE)
        yield np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)


def unseen_share(trials: int) -> float:
    """How common an event could be that never happened. The bootstrap would say 0."""
    return 1 - _TAIL ** (1 / trials)


def mean_aps(rankings: Mapping[str, Ranking], images: int) -> Statistics:
    """COCO's `map50` and `map50_95`, without ranking or matching anything again."""
    prepared = [
        (
            ranking.truths,
            [_Steps(hits, ranking.images[rows], images) for hits, rows in ranking.verdicts],
        )
        for ranking in rankings.values()
    ]

    def statistics(counts: np.ndarray) -> dict[str, np.ndarray]:
        aps, present = [], []
        for owners, curves in prepared:
            truths = counts[owners].sum(0)
            aps.append([curve.area(counts, truths) for curve in curves])
            present.append(truths > 0)
        with np.errstate(invalid="ignore"):  # a draw may have only clean images
            means = np.sum(aps, axis=0) / np.sum(present, axis=0)
        return {"map50": means[0], "map50_95": means.mean(0)}

    return statistics


class _Steps:
    """One precision curve. Only its hits shape it, so the detections between two are summed."""

    def __init__(self, hits: np.ndarray, owners: np.ndarray, images: int) -> None:
        self._hits = owners[hits]
        next_hit = np.cumsum(hits) - hits
        used = next_hit < len(self._hits)
        entries = np.ones(used.sum()), (next_hit[used], owners[used])
        self._between = csr_array(entries, shape=(len(self._hits), images))

    def area(self, counts: np.ndarray, truths: np.ndarray) -> np.ndarray:
        right, reported = counts[self._hits].cumsum(0), (self._between @ counts).cumsum(0)
        precision = np.maximum.accumulate((right / np.maximum(reported, 1))[::-1])[::-1]
        reached = np.floor(right * (len(RECALLS) - 1) / np.maximum(truths, 1)) + (right > 0)
        return (precision * np.diff(reached, axis=0, prepend=0)).sum(0) / len(RECALLS)
