"""Values for a config's "auto" keys, from the training images."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ml_collections import ConfigDict

from stripjax import boxes as geometry
from stripjax.config import AUTO, automatic, image_shape
from stripjax.data.dataset import Sample
from stripjax.data.prepare import prepare
from stripjax.models.architecture import STRIDES
from stripjax.models.free_head import DISTANCES
from stripjax.training.diet import (
    MAX_ENLARGEMENT,
    Diet,
    defect_scale,
    fitting_overlap,
    input_for_tiles,
    large_shape,
    needs_tiles,
)

THIN_SIDES = (8, 24)  # in pixels: what the short side of a thin box should come to
LONGEST_SIDE = 2 * DISTANCES[-1] * STRIDES[-1]  # that the anchor-free head can give
AREAS = (192**2, 640**2)  # shrinking for large boxes stops at the first; none exceeds the second
EPOCHS_BY_ROOT = 5700  # over the root of the image count, so that updates grow with that root
MIN_EPOCHS = 10
PRETRAINED_SHARE = 1 / 3  # of those epochs, for a run with `init_from`
VALIDATIONS = 20
VALIDATIONS_OF_TILES = 5  # each covers whole frames, where an epoch has few of their tiles
FULL_STRENGTH_EPOCHS = 60  # a shorter run overfits less, and learns sooner from easy views

# What stands in where a command is given no data.
_LIKE_NEU_DET = [Sample("", Path(), (200, 200), np.array([[0, 0, 20, 60]]), np.zeros(1))] * 1439


def fitting_size(samples: Sequence[Sample]) -> tuple[int, int]:
    """A (height, width) in the images' proportions, that shows thin boxes and spans long ones."""
    shape = large_shape(samples)
    # The sides that boxes would have if every image were fitted inside that shape.
    sides = np.concatenate([geometry.sizes(s.boxes) * (shape / s.shape).min() for s in samples])
    thin, long = np.percentile(sides.min(1), 10), np.percentile(sides.max(1), 98)
    least, most = np.sqrt(np.divide(AREAS, shape.prod()))
    scale = min(1, max(THIN_SIDES[1] / thin, least))
    scale = min(max(scale, THIN_SIDES[0] / thin), MAX_ENLARGEMENT, most, LONGEST_SIDE / long)
    height, width = (max(2, round(side * scale / STRIDES[-1])) * STRIDES[-1] for side in shape)
    return height, width


def adapted(config: ConfigDict, frames: Sequence[Sample], grey: bool) -> tuple[ConfigDict, Diet]:
    """A copy of `config` with a value in place of each "auto", and what it would train on."""
    config, keys = copy.deepcopy(config), automatic(config)
    tiles = config.tiles
    if "image_size" in keys:
        config.image_size = fitting_size(frames)
    if "tiles.size" in keys and not needs_tiles(frames, image_shape(config)):
        tiles.size = 0
    if tiles.size and "image_size" in keys:
        config.image_size = input_for_tiles(frames, None if tiles.size == AUTO else tiles.size)
    size = image_shape(config)
    if tiles.size == AUTO:
        tiles.size = round(max(size) / defect_scale(frames))
    if "tiles.overlap" in keys:
        tiles.overlap = fitting_overlap(frames, size, tiles.size)
    diet = Diet.of(frames, size, tiles, config.seed)
    if "model.channels" in keys:
        config.model.channels = 1 if grey else 3
    if "epochs" in keys:
        share = PRETRAINED_SHARE if config.init_from else 1
        config.epochs = max(MIN_EPOCHS, round(share * EPOCHS_BY_ROOT / math.sqrt(diet.per_epoch)))
    if "validate_every" in keys:
        passes = VALIDATIONS_OF_TILES if tiles.size else VALIDATIONS
        config.validate_every = math.ceil(config.epochs / passes)
    if "augment.strength" in keys:
        config.augment.strength = round(min(1.0, config.epochs / FULL_STRENGTH_EPOCHS), 2)
    return config, diet


def adapted_to_path(config: ConfigDict) -> ConfigDict:
    """`adapted` to the images at `data.path`, or without any, to images like NEU-DET's."""
    if not (config.data.path and {"image_size", "model.channels", "epochs"} & {*automatic(config)}):
        return adapted(config, _LIKE_NEU_DET, grey=True)[0]
    with TemporaryDirectory() as scratch:
        data = prepare(config.data, Path(scratch))
    return adapted(config, data.splits["train"], data.grey)[0]
