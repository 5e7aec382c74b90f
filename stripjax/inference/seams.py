"""Joining what overlapping tiles found into one frame's detections.

Two boxes from different tiles are pieces of one defect if they agree inside the region that both
tiles see. So a scratch is followed across any number of seams, while neighbours, which each tile
tells apart itself, stay apart: a defect takes at most one box from each tile.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stripjax import boxes as geometry
from stripjax.inference.detections import Detections

# Of a defect's best score. Tiles are searched down to this share of the threshold, so that the
# threshold changes no box and no score.
WEAKEST_PIECE = 0.25
_AGREEMENT = 0.5
_JITTER = 2  # in the network's pixels: how far two tiles may disagree about a thin box's place
_NEAR_SEAM = 4  # in the same: an edge this near its tile's is taken to be cut
_CUT_WEIGHT = 0.25  # of a piece with a cut edge, in a defect's score
_SLANT = 1.0
_MISS = 1.0


class _Pieces(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    tiles: np.ndarray  # the number of each one's tile, in rising order


def join(parts: Sequence[Detections], tiles: np.ndarray, pixel: float) -> Detections:
    """Merges the detections of a grid of (T, 4) `tiles`. Everything is in the frame's pixels.

    `pixel` is the size in those of one of the network's.
    """
    pieces = _Pieces(
        np.concatenate([part.boxes for part in parts]),
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.class_ids for part in parts]),
        np.arange(len(parts)).repeat(list(map(len, parts))),
    )
    if not len(pieces.boxes):
        return parts[0]
    first, second = _touching(pieces, tiles, _JITTER * pixel)
    agreement = _agreement(pieces, first, second, tiles, _JITTER * pixel)
    alike = agreement > _AGREEMENT
    defects = _gather(pieces, first[alike], second[alike], agreement[alike])
    boxes, scores = _fuse(pieces, defects, tiles, _NEAR_SEAM * pixel)
    labels = np.zeros(len(boxes), int)
    labels[defects] = pieces.labels
    found = dataclasses.replace(parts[0], boxes=boxes, scores=scores, class_ids=labels)
    return found.select(np.argsort(-scores, kind="stable"))


def _meet(a: np.ndarray, b: np.ndarray, gap: float = 0) -> np.ndarray:
    """(len(a), len(b)): whether two boxes overlap, or would if each grew by `gap`."""
    near, far = a[:, :2, None] - 2 * gap, a[:, 2:, None] + 2 * gap
    across = (near[:, 0] < b[:, 2]) & (far[:, 0] > b[:, 0])
    return across & (near[:, 1] < b[:, 3]) & (far[:, 1] > b[:, 1])


def _touching(pieces: _Pieces, tiles: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of pieces of one class and two tiles that meet."""
    starts = np.searchsorted(pieces.tiles, np.arange(len(tiles) + 1))
    pairs = [np.zeros((2, 0), int)]
    for tile in np.unique(pieces.tiles).tolist():
        later = tile + 1 + np.flatnonzero(_meet(tiles[tile : tile + 1], tiles[tile + 1 :])[0])
        if len(later):
            own = np.arange(starts[tile], starts[tile + 1])
            others = np.concatenate([np.arange(starts[n], starts[n + 1]) for n in later])
            near = _meet(pieces.boxes[own], pieces.boxes[others], gap)
            rows, columns = np.nonzero(near & (pieces.labels[own, None] == pieces.labels[others]))
            pairs.append(np.stack([own[rows], others[columns]]))
    first, second = np.concatenate(pairs, axis=1)
    return first, second


def _agreement(
    pieces: _Pieces, first: np.ndarray, second: np.ndarray, tiles: np.ndarray, jitter: float
) -> np.ndarray:
    """From 0 to 1: the IoU of each pair inside the region of both tiles, allowing for a slant."""
    shared = geometry.clip(tiles[pieces.tiles[first]].astype(float), tiles[pieces.tiles[second]])
    whole = [pieces.boxes[rows] + jitter * np.array([-1, -1, 1, 1]) for rows in (first, second)]
    a, b = (geometry.clip(boxes, shared) for boxes in whole)
    common = geometry.sizes(geometry.clip(a, b))
    # The box of a slanting line is mostly empty. With a quarter of its length in the region, the
    # line crosses only a quarter of its breadth there, and no more than that need be in common.
    needed = []
    for boxes, inside, rows in zip(whole, (a, b), (first, second)):
        boxes = geometry.clip(boxes, tiles[pieces.tiles[rows]])
        needed.append(
            geometry.sizes(inside)
            * (geometry.sizes(inside) / geometry.sizes(boxes))[:, ::-1] ** _SLANT
        )
    span = geometry.sizes(a) + geometry.sizes(b) - common
    straight = common / np.maximum(span, 1e-9)
    slanting = np.minimum(common / np.maximum(np.maximum(*needed), 1e-9), 1)
    return np.maximum(straight.prod(1), 0.75 * (straight[:, ::-1] * slanting).max(1))


def _gather(
    pieces: _Pieces, first: np.ndarray, second: np.ndarray, agreement: np.ndarray
) -> np.ndarray:
    """Each piece's defect. The best free piece starts one, which spreads from tile to tile."""
    sources, targets = np.r_[first, second], np.r_[second, first]
    order = np.lexsort((-np.tile(agreement, 2) * pieces.scores[targets], sources))
    starts = np.searchsorted(sources[order], np.arange(len(pieces.scores) + 1)).tolist()
    partners, scores, tiles = (a.tolist() for a in (targets[order], pieces.scores, pieces.tiles))
    defects, count = [-1] * len(scores), 0
    for seed in np.argsort(-pieces.scores, kind="stable").tolist():
        if defects[seed] >= 0:
            continue
        defects[seed], members, used = count, [seed], {tiles[seed]}
        weakest = WEAKEST_PIECE * scores[seed]
        for member in members:
            for other in partners[starts[member] : starts[member + 1]]:
                if defects[other] < 0 and scores[other] > weakest and tiles[other] not in used:
                    defects[other] = count
                    members.append(other)
                    used.add(tiles[other])
        count += 1
    return np.array(defects)


def _fuse(
    pieces: _Pieces, defects: np.ndarray, tiles: np.ndarray, near: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each defect's box and score."""

    def total(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(defects, column) for column in values.T], axis=1)

    own, outwards = tiles[pieces.tiles], np.array([-1, -1, 1, 1])
    cut = (abs(pieces.boxes - own) < near) & (own != np.r_[tiles[0, :2], tiles[-1, 2:]])
    outermost = np.full((defects.max() + 1, 4), -np.inf)
    np.maximum.at(outermost, defects, pieces.boxes * outwards)
    outermost *= outwards
    whole = outermost[defects]
    # An edge is the mean of the opinions of the tiles that see all the way to it. One that is
    # cut by its tile says only that the defect goes on.
    seen = geometry.share_inside(whole, own)
    reaches = (own - whole) * outwards >= 0
    say = (pieces.scores * seen**2)[:, None] * (reaches & ~cut)
    heard = total(say)
    boxes = np.where(heard > 0, total(say * pieces.boxes) / np.maximum(heard, 1e-300), outermost)
    boxes = np.where((geometry.sizes(boxes) > 0).all(1, keepdims=True), boxes, outermost)

    weights = seen**2 * np.where(cut.any(1), _CUT_WEIGHT, 1)
    everyone = np.ones(len(boxes))
    for axis in (0, 1):
        spans = np.unique(tiles[:, axis::2], axis=0)
        low, high = outermost[:, axis, None], outermost[:, axis + 2, None]
        inside = np.maximum(np.minimum(high, spans[:, 1]) - np.maximum(low, spans[:, 0]), 0)
        everyone *= ((inside / (high - low)) ** 2).sum(1)
    silent = _MISS * np.maximum(everyone - np.bincount(defects, seen**2), 0)
    return boxes, np.bincount(defects, weights * pieces.scores) / (
        np.bincount(defects, weights) + silent
    )
