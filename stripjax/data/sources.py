"""Training images as arrays of one shape, ready for augmentation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stripjax import boxes as geometry
from stripjax.data.dataset import Sample
from stripjax.data.images import FILL, Window, fitted_shape, read_image, resize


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
        largest_file: int = 1,
    ) -> None:
        self.largest_file = largest_file  # in pixels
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
        return self.load_together([index])[0]

    def by_file(self) -> list[list[int]]:
        """All indices, in groups that `load_together` takes."""
        groups: dict[Any, list[int]] = {}
        for index, sample in enumerate(self.samples):
            groups.setdefault(sample.path, []).append(index)
        return list(groups.values())

    def load_together(self, indices: Sequence[int]) -> list[Source]:
        """Samples of one file, such as a frame's tiles, for one decoding."""
        image = read_image(self.samples[indices[0]].path, self._window)
        return [self._from(image, index) for index in indices]

    def _from(self, image: np.ndarray, index: int) -> Source:
        sample, (height, width) = self.samples[index], self._shapes[index]
        count = len(sample.boxes)
        source = self.blank()
        if sample.corner:
            (left, top), (high, wide) = sample.corner, sample.shape
            image = image[top : top + high, left : left + wide]
            if image.shape[:2] != sample.shape:  # the frame is smaller than a tile
                missing = (0, high - image.shape[0]), (0, wide - image.shape[1]), (0, 0)
                image = np.pad(image, missing, constant_values=FILL)
        source.image[:height, :width] = resize(image, (height, width), self._image_shape[-1])
        source.size[:] = width, height
        source.boxes[:count] = geometry.rescale(sample.boxes, source.size / sample.shape[::-1])
        source.labels[:count] = sample.labels
        source.valid[:count] = True
        return source
