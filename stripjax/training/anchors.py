"""Fitting anchors to the training boxes."""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from stripjax import boxes as geometry
from stripjax.data.dataset import Sample
from stripjax.data.images import fitted_shape

ENOUGH_COVERAGE = 0.98
MIN_SIDE = 2.0
THIN = 32  # an aspect that none of YOLOv5's anchors can match
MAX_BOXES = 20_000  # more would slow the search without changing its result


def given_anchors(config: ConfigDict) -> np.ndarray | None:
    """The config's (levels, 3, 2) anchors, or None for the anchor-free head."""
    return np.array(config.anchors.sizes, np.float32) if config.model.head == "anchors" else None


def _best_fit(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """For each box, 1 for a perfect anchor, falling with the worse of its two side ratios."""
    return 1 / geometry.side_ratio(sizes[:, None], anchors[None]).min(1)


def fit_anchors(
    samples: Sequence[Sample],
    frame: tuple[int, int],
    anchors: np.ndarray,
    max_ratio: float,
    seed: int,
) -> tuple[np.ndarray, float]:
    """Returns anchors, the given ones if they will do, and the share of boxes covered."""
    rng = np.random.default_rng(seed)
    per_image = [
        geometry.sizes(s.boxes) * np.divide(fitted_shape(s.shape, frame), s.shape)[::-1]
        for s in samples
    ]
    jittered = np.concatenate([sizes * rng.uniform(0.9, 1.1) for sizes in per_image])
    sizes = np.concatenate(per_image)
    sizes = rng.permutation(sizes[sizes.max(1) >= MIN_SIDE])[:MAX_BOXES]

    def coverage(candidate: np.ndarray) -> float:
        return float(np.mean(_best_fit(jittered, candidate.reshape(-1, 2)) > 1 / max_ratio))

    if coverage(anchors) <= ENOUGH_COVERAGE and len(sizes):
        fitted = _climb(sizes, _cluster(sizes, anchors.size // 2, rng), max_ratio, rng)
        fitted = fitted[np.argsort(fitted.prod(1))].reshape(anchors.shape)
        anchors = max(anchors, fitted, key=coverage)
    anchors = _with_room_for_thin(anchors, sizes, max_ratio)
    return anchors.astype(np.float32), coverage(anchors)


def _with_room_for_thin(anchors: np.ndarray, sizes: np.ndarray, max_ratio: float) -> np.ndarray:
    """Gives thin boxes the anchors that are least needed, however few such boxes there are."""
    flat, thin = anchors.reshape(-1, 2), sizes.max(1) > THIN * sizes.min(1)

    def worth(candidate: np.ndarray) -> tuple[int, float]:
        fit = _best_fit(sizes, candidate)
        return int((fit > 1 / max_ratio).sum()), fit.sum()

    while len(left := sizes[thin & (_best_fit(sizes, flat) <= 1 / max_ratio)]):
        left = left[:1000]
        new = left[(geometry.side_ratio(left[:, None], left[None]) < max_ratio / 2).sum(1).argmax()]
        best = max((np.vstack([np.delete(flat, i, 0), new]) for i in range(len(flat))), key=worth)
        if worth(best)[0] <= worth(flat)[0]:
            break
        flat = best[np.argsort(best.prod(1))]
    return flat.reshape(anchors.shape)


def _cluster(sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.cluster.vq import kmeans  # slow to import, and most runs keep their anchors

    spread = np.maximum(sizes.std(0), 1e-6)
    centres, _ = kmeans(sizes / spread, min(count, len(sizes)), iter=30, rng=rng)
    # Few distinct sizes give fewer centres; the climb then moves the repeats apart.
    return np.maximum(np.resize(centres * spread, (count, 2)), MIN_SIDE)


def _climb(
    sizes: np.ndarray, anchors: np.ndarray, max_ratio: float, rng: np.random.Generator
) -> np.ndarray:
    def fitness(candidate: np.ndarray) -> float:
        fit = _best_fit(sizes, candidate)
        return float(np.mean(fit * (fit > 1 / max_ratio)))

    best = fitness(anchors)
    for _ in range(1000):
        nudges = (rng.random(anchors.shape) < 0.9) * rng.random() * rng.normal(size=anchors.shape)
        candidate = np.maximum(anchors * np.clip(1 + 0.1 * nudges, 0.3, 3), MIN_SIDE)
        if (score := fitness(candidate)) > best:
            anchors, best = candidate, score
    return anchors
