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
WEAKEST_PIECE = 0.2
_WEAKEST_OTHER = 0.5  # the same, unless it continues a line
_AGREEMENT = 0.6
_MOST = 0.5  # of each side of a defect
_THIN = 4  # length over breadth
_JITTER = 2  # in the network's pixels: how far two tiles may disagree about a thin box's place
_OFF_LINE = 4  # in the same: how far a line's pieces may stray from it
_NEAR_SEAM = 4  # in the same: an edge this near its tile's is taken to be cut
_OUTWARDS = np.array([-1, -1, 1, 1])


class _Pieces(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    tiles: np.ndarray  # the number of each one's tile, in rising order
    cut: np.ndarray  # (N, 4): whether each edge is at a seam


def join(parts: Sequence[Detections], tiles: np.ndarray, pixel: float) -> Detections:
    """Merges the detections of a grid of (T, 4) `tiles`. Everything is in the frame's pixels.

    `pixel` is the size in those of one of the network's.
    """
    boxes = np.concatenate([part.boxes for part in parts])
    if not len(boxes):
        return parts[0]
    numbers = np.arange(len(parts)).repeat(list(map(len, parts)))
    own, frame = tiles[numbers], np.r_[tiles[0, :2], tiles[-1, 2:]]
    pieces = _Pieces(
        boxes,
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.class_ids for part in parts]),
        numbers,
        (abs(boxes - own) < _NEAR_SEAM * pixel) & (own != frame),
    )
    first, second = _touching(pieces, tiles, _JITTER * pixel)
    agreement = _agreement(pieces, first, second, tiles, _JITTER * pixel)
    slanting = _in_line(boxes[first], boxes[second], _OFF_LINE * pixel)
    in_lane = _end_to_end(boxes[first], boxes[second])
    alike = (agreement > _AGREEMENT) | slanting | in_lane
    weakest = np.where(in_lane | slanting, WEAKEST_PIECE, _WEAKEST_OTHER)
    defects = _gather(pieces, first[alike], second[alike], agreement[alike], weakest[alike])
    slanting &= defects[first] == defects[second]
    aslant = np.isin(np.arange(len(boxes)), (first[slanting], second[slanting]))
    boxes, scores = _fuse(pieces, defects, aslant, tiles)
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
    """Each pair's IoU inside the region of both tiles."""
    shared = geometry.clip(tiles[pieces.tiles[first]].astype(float), tiles[pieces.tiles[second]])
    grown = pieces.boxes + jitter * _OUTWARDS
    return geometry.iou(*(geometry.clip(grown[rows], shared) for rows in (first, second)))


def _in_line(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    """Whether two overlapping boxes lie corner to corner along one slanting line.

    Such a line's box is mostly empty, so its pieces have little in common where the tiles overlap.
    """
    low, high = np.minimum(a[:, :2], b[:, :2]), np.maximum(a[:, 2:], b[:, 2:])
    width, height = (high - low).T[..., None]
    x, y = (np.hstack([a[:, axis::2], b[:, axis::2]]) - low[:, axis, None] for axis in (0, 1))
    falling, rising = (
        abs(x * height - up * width).max(1) for up in (y, height - y[:, [1, 0, 3, 2]])
    )
    near = np.minimum(falling, rising) < tolerance * np.hypot(width, height)[:, 0]
    return near & (geometry.iou(a, b) > 0)


def _end_to_end(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether two boxes overlap in one narrow lane. A network is unsure where such a piece ends."""
    sides, common = (
        np.maximum(geometry.sizes(a), geometry.sizes(b)),
        geometry.sizes(geometry.clip(a, b)),
    )
    in_lane = (sides[:, ::-1] > _THIN * sides) & (common > _MOST * sides) & (common[:, ::-1] > 0)
    return in_lane.any(1)


def _gather(
    pieces: _Pieces,
    first: np.ndarray,
    second: np.ndarray,
    agreement: np.ndarray,
    weakest: np.ndarray,
) -> np.ndarray:
    """Each piece's defect. The best free piece starts one, which spreads from tile to tile.

    A pair's link is followed only to a piece that has its `weakest` share of the first one's score.
    """
    sources, targets = np.r_[first, second], np.r_[second, first]
    order = np.lexsort((-np.tile(agreement, 2) * pieces.scores[targets], sources))
    starts = np.searchsorted(sources[order], np.arange(len(pieces.scores) + 1)).tolist()
    partners, scores, tiles = (a.tolist() for a in (targets[order], pieces.scores, pieces.tiles))
    shares = np.tile(weakest, 2)[order].tolist()
    defects, count = [-1] * len(scores), 0
    for seed in np.argsort(-pieces.scores, kind="stable").tolist():
        if defects[seed] >= 0:
            continue
        defects[seed], members, used = count, [seed], {tiles[seed]}
        for member in members:
            for link in range(starts[member], starts[member + 1]):
                other = partners[link]
                strong = scores[other] > shares[link] * scores[seed]
                if strong and defects[other] < 0 and tiles[other] not in used:
                    defects[other] = count
                    members.append(other)
                    used.add(tiles[other])
        count += 1
    return np.array(defects)


def _fuse(
    pieces: _Pieces, defects: np.ndarray, slanting: np.ndarray, tiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each defect's box and score. A tile has a say by the square of the share that it sees."""

    def total(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(defects, column) for column in values.T], axis=1)

    hulls, own = np.full((defects.max() + 1, 4), -np.inf), tiles[pieces.tiles]
    np.maximum.at(hulls, defects, pieces.boxes * _OUTWARDS)
    hulls *= _OUTWARDS
    seen = geometry.sizes(geometry.clip(hulls[defects], own)) / geometry.sizes(hulls)[defects]
    weights = seen.prod(1) ** 2

    # An edge is the mean of the tiles that see most of the defect, and that edge uncut. Without
    # any, it is the outermost piece's. A line that leaves a tile aslant has no true edge in it.
    reached = ((own - hulls[defects]) * _OUTWARDS >= 0) & ~pieces.cut
    informed = (seen > _MOST).all(1) & ~(slanting & pieces.cut.any(1))
    say = (weights * pieces.scores * informed)[:, None] * reached
    heard = total(say)
    boxes = np.divide(total(say * pieces.boxes), heard, out=hulls.copy(), where=heard > 0)
    boxes = np.where((geometry.sizes(boxes) > 0).all(1, keepdims=True), boxes, hulls)

    # The score is the pieces' mean, with a zero for each tile that sees most of it and has none.
    witnesses = np.ones(len(boxes))
    for axis in (0, 1):
        spans = np.unique(tiles[:, axis::2], axis=0)
        low, high = hulls[:, axis, None], hulls[:, axis + 2, None]
        shares = (np.minimum(high, spans[:, 1]) - np.maximum(low, spans[:, 0])) / (high - low)
        witnesses *= (shares**2 * (shares > _MOST)).sum(1)
    witnesses += np.bincount(defects, weights * (seen <= _MOST).any(1))
    return boxes, np.bincount(defects, weights * pieces.scores) / witnesses
