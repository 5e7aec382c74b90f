"""Training images as arrays of one shape, ready for augmentation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stripjax import boxes as geometry
from stripjax.data.dataset import Sample
from stripjax.data.images import Window, fitted_shape, read_image, resize


class Source(NamedTuple):
    """One image and its boxes, padded; or several, with leading axes."""

    image: Any  # (H, W, C) uint8, with the picture at the top left
    size: Any  # (2,) the picture's width and height
    boxes: Any  # (M, 4) in the picture's pixels
    labels: Any  # (M,)
    valid: Any  # (M,)


class Sources:
    """Loads samples as `Source`s, with room for the largest image and the most boxes.

    Images larger than `frame` are shrunk to fit it. Smaller ones stay as they are, because the
    augmentation's one resampling enlarges them.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        frame: tuple[int, int],
        channels: int,
        window: Window | None = None,
    ) -> None:
        self.samples, self._window = samples, window
        self._shapes = [min(s.shape, fitted_shape(s.shape, frame)) for s in samples]
        height, width = np.max(self._shapes, axis=0).tolist()
        self._image_shape = (height, width, channels)
        self._slots = max(1, *(len(sample.boxes) for sample in samples))

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def nbytes(self) -> int:
        return len(self) * sum(array.nbytes for array in self.blank())

    def blank(self) -> Source:
        return Source(
            np.zeros(self._image_shape, np.uint8),
            np.zeros(2, np.float32),
            np.zeros((self._slots, 4), np.float32),
            np.zeros(self._slots, np.int32),
            np.zeros(self._slots, bool),
        )

    def load(self, index: int) -> Source:
        sample, (height, width) = self.samples[index], self._shapes[index]
        count = len(sample.boxes)
        source = self.blank()
        image = read_image(sample.path, self._window)
        source.image[:height, :width] = resize(image, (height, width), self._image_shape[-1])
        source.size[:] = width, height
        source.boxes[:count] = geometry.rescale(sample.boxes, source.size / sample.shape[::-1])
        source.labels[:count] = sample.labels
        source.valid[:count] = True
        return source
