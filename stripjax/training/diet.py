"""Whether a run trains on whole images or on tiles, and on which."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stripjax import boxes as geometry
from stripjax.data.dataset import Sample
from stripjax.data.tiles import Tiling, training_tiles
from stripjax.models.architecture import STRIDES

THIN_SIDES = (4, 16)  # in the network's pixels: what a thin box's short side should come to
MAX_ENLARGEMENT = 2
LARGE_SIDE = 800  # no smaller frame is tiled unasked
TOLERATED_SHRINKAGE = 1.25
STRIP_ASPECT = 8
INPUT_SIDES = (256, 512)
DEFECTS_ACROSS = 4  # usual ones, side by side in a tile
OVERLAPS = (0.15, 0.5)


class Diet(NamedTuple):
    samples: Sequence[Sample]  # what each epoch has all of: the images, or the defective tiles
    clean_pool: Sequence[Sample]  # tiles, of which each epoch has the next `clean`
    clean: int
    tiling: Tiling  # for inference

    @classmethod
    def of(cls, frames: Sequence[Sample], size: tuple[int, int], tiles: Any, seed: int) -> "Diet":
        """For an input of `size`, and a config's `tiles` section."""
        if not tiles.size:
            return cls(frames, [], 0, Tiling.like(frames, size, tiles.overlap))
        tiling = Tiling.of_side(tiles.size, size, tiles.overlap)
        defective, pool = training_tiles(frames, tiling, seed)
        clean = min(len(pool), round(len(defective) * tiles.clean_share / (1 - tiles.clean_share)))
        return cls(defective, pool if clean else [], clean, tiling)

    @property
    def per_epoch(self) -> int:
        return len(self.samples) + self.clean


def _sides(frames: Sequence[Sample]) -> np.ndarray:
    return np.concatenate([geometry.sizes(frame.boxes) for frame in frames])


def large_shape(frames: Sequence[Sample]) -> np.ndarray:
    """A (height, width) that few frames exceed."""
    return np.percentile([frame.shape for frame in frames], 90, axis=0)


def defect_scale(frames: Sequence[Sample]) -> float:
    """The network's pixels for each of a frame's. The class with the thinnest boxes decides."""
    labels, short = np.concatenate([frame.labels for frame in frames]), _sides(frames).min(1)
    thin = min(np.percentile(short[labels == label], 10) for label in np.unique(labels))
    return float(np.clip(THIN_SIDES[0] / thin, min(1, THIN_SIDES[1] / thin), MAX_ENLARGEMENT))


def needs_tiles(frames: Sequence[Sample], size: tuple[int, int]) -> bool:
    """Whether the frames are large, and strips or too fine to be fitted to `size` whole."""
    shape = large_shape(frames)
    lossy = min(1, defect_scale(frames)) * (shape / size).max() > TOLERATED_SHRINKAGE
    return bool(shape.max() > LARGE_SIDE and (lossy or shape.max() > STRIP_ASPECT * shape.min()))


def input_for_tiles(frames: Sequence[Sample], side: int | None) -> tuple[int, int]:
    """The network's (height, width): square, but for frames that are narrower than a tile."""
    scale, step = defect_scale(frames), STRIDES[-1]
    usual = scale * np.median(_sides(frames).max(1))
    wanted = side * scale if side else np.clip(DEFECTS_ACROSS * usual, *INPUT_SIDES)
    longer = max(2, round(wanted / step))
    scale = longer * step / side if side else scale
    across = [max(2, math.ceil(extent * scale / step)) for extent in large_shape(frames)]
    height, width = (step * min(longer, cells) for cells in across)
    return (height, width) if max(across) >= longer else (longer * step,) * 2


def fitting_overlap(frames: Sequence[Sample], size: tuple[int, int], side: int) -> float:
    """So that most defects lie whole in some tile. A few long ones are left to be joined."""
    shares = _sides(frames).max(1) / (side or Tiling.like(frames, size, 0).longer_side)
    if np.median(shares) > OVERLAPS[1]:
        return OVERLAPS[1]
    return round(max(OVERLAPS[0], float(np.percentile(shares[shares <= OVERLAPS[1]], 75))), 2)
