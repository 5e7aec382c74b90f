"""Deciding which detections in one image are right.

Each function takes a (detections, truths) table of IoU, with the best-scored detection first.
"""

import numpy as np

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


def match_greedily(overlaps: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """COCO's rule: each detection in turn takes the best truth that is still free.

    Returns (detections, thresholds): the truth taken, or -1.
    """
    count, truths = overlaps.shape
    matches = np.full((count, len(thresholds)), -1)
    free = np.ones((len(thresholds), truths), bool)
    levels = np.arange(len(thresholds))
    for row in np.flatnonzero((overlaps >= thresholds.min()).any(1)):
        offers = overlaps[row] * free
        best = truths - 1 - offers[:, ::-1].argmax(1)  # of equals, pycocotools takes the last
        hit = offers[levels, best] >= thresholds
        matches[row, hit] = best[hit]
        free[levels[hit], best[hit]] = False
    return matches


def match_by_best_overlap(overlaps: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """YOLOv5's rule: each detection tries only its best truth, which keeps its first suitor.

    Returns (detections, thresholds): whether the detection is right.
    """
    hits = np.zeros((len(overlaps), len(thresholds)), bool)
    if overlaps.size:
        chosen, close = overlaps.argmax(1), overlaps.max(1)[:, None] >= thresholds
        for truth in np.unique(chosen[close.any(1)]):
            suitors = close & (chosen == truth)[:, None]
            hits |= suitors & (suitors.cumsum(0) == 1)
    return hits
