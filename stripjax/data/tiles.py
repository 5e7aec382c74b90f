"""Cutting frames into overlapping tiles. Training and inference share the one grid."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from stripjax import boxes as geometry
from stripjax.data.dataset import Sample
from stripjax.data.images import fitted_shape

_SHRINKAGE = 1.5  # beyond any that training images had, before an image is tiled instead
# A box that a tile cuts remains a target if this share of its side is left, or of the tile's.
_OF_BOX, _OF_TILE = 1 / 3, 1 / 16
_CLEAN_PER_DEFECTIVE = 8  # the most clean tiles that a run holds


@dataclasses.dataclass(frozen=True)
class Tiling:
    """How much of a frame, in its own pixels, fills the network's input."""

    height: int
    width: int
    overlap: float  # the least share of a tile's side that its neighbour has too
    # An image of up to this many tiles' height and width is fitted to the input whole. At 1 the
    # scale is fixed, so a smaller image is not enlarged either.
    limit: float = 1.0

    @classmethod
    def of_side(cls, side: int, size: tuple[int, int], overlap: float) -> "Tiling":
        """Tiles in the proportions of the input `size`, whose longer side is `side`."""
        return cls(*fitted_shape(size, (side, side)), overlap)

    @classmethod
    def like(cls, samples: Sequence[Sample], size: tuple[int, int], overlap: float) -> "Tiling":
        """For a model that was trained on these images whole: tiles of the usual one's scale."""
        shrinkage = (np.array([sample.shape for sample in samples]) / size).max(1)
        usual, most = np.percentile(shrinkage, (50, 95), method="higher").tolist()
        height, width = (max(1, round(side * usual)) for side in size)
        return cls(height, width, overlap, _SHRINKAGE * most / usual)

    @property
    def longer_side(self) -> int:
        return max(self.height, self.width)

    @property
    def largest_whole(self) -> tuple[int, int]:
        return int(self.limit * self.height), int(self.limit * self.width)

    def windows(self, shape: Sequence[int]) -> np.ndarray:
        """The (T, 4) boxes of an image's tiles, row by row; or the image's own, if it fits."""
        height, width = shape[:2]
        if height <= self.largest_whole[0] and width <= self.largest_whole[1]:
            return np.array([[0, 0, width, height]])
        rows, columns = self._spans(height, self.height), self._spans(width, self.width)
        return np.array([(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns])

    def _spans(self, length: int, side: int) -> list[tuple[int, int]]:
        side = min(side, length)
        gaps = math.ceil((length - side) / max(1, int(side * (1 - self.overlap))))
        starts = (i * (length - side) // max(1, gaps) for i in range(gaps + 1))
        return [(start, start + side) for start in starts]


def training_tiles(
    frames: Sequence[Sample], tiling: Tiling, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """Every tile that shows a defect, and a draw of those that touch none. Both in frame order."""
    defective, clean = list[Sample](), []
    for frame in frames:
        windows = tiling.windows(frame.shape)
        shown = geometry.clip(np.tile(frame.boxes, (len(windows), 1, 1)), windows[:, None])
        touched = (geometry.area(shown) > 0).any(1)
        defective += _with_boxes(frame, tiling, windows[touched], shown[touched])
        clean.append(windows[~touched])
    owners = np.arange(len(frames)).repeat(list(map(len, clean)))
    drawn = np.random.default_rng(seed).permutation(len(owners))
    drawn, windows = np.sort(drawn[: _CLEAN_PER_DEFECTIVE * len(defective)]), np.concatenate(clean)
    none = np.zeros((0, 4)), np.zeros(0, int)
    return defective, [_tile(frames[owners[i]], tiling, windows[i], *none) for i in drawn]


def _with_boxes(
    frame: Sample, tiling: Tiling, windows: np.ndarray, shown: np.ndarray
) -> Iterator[Sample]:
    enough = np.minimum(_OF_BOX * geometry.sizes(frame.boxes), _OF_TILE * tiling.longer_side)
    for window, boxes in zip(windows, shown, strict=True):
        if (kept := (geometry.sizes(boxes) >= enough).all(1)).any():
            yield _tile(frame, tiling, window, boxes[kept], frame.labels[kept])


def _tile(
    frame: Sample, tiling: Tiling, window: np.ndarray, boxes: np.ndarray, labels: np.ndarray
) -> Sample:
    left, top, right, bottom = window.tolist()
    shape = bottom - top, right - left
    if shape[0] < tiling.height and shape[1] < tiling.width:  # padded, or it would be enlarged
        shape = tiling.height, tiling.width
    return Sample(
        frame.name, frame.path, shape, boxes - (left, top) * 2, labels, corner=(left, top)
    )
