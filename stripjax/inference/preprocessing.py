"""The one way from an image to the network's canvases, and from a canvas's boxes back."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from stripjax import boxes as geometry
from stripjax.data.images import FILL, Window, resize, to_eight_bits
from stripjax.data.tiles import Tiling


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Fits an image inside `height` x `width`, undistorted, and centres it within a grey border."""

    height: int
    width: int
    border: int
    channels: int
    window: Window | None = None  # for images of more than 8 bits
    tiling: Tiling | None = None  # without one, an image of any size is fitted whole

    @property
    def canvas_shape(self) -> tuple[int, int, int]:
        return self.height + 2 * self.border, self.width + 2 * self.border, self.channels

    @property
    def least_extent(self) -> tuple[int, int]:
        """An image is scaled as if it were at least this high and wide."""
        tiling = self.tiling
        return (tiling.height, tiling.width) if tiling and tiling.limit == 1 else (1, 1)

    def tiles(self, shape: Sequence[int]) -> np.ndarray:
        """The (T, 4) boxes of the parts of an image that each get a canvas."""
        return self.tiling.windows(shape) if self.tiling else np.array([[0, 0, shape[1], shape[0]]])

    def _placement(self, shape: Sequence[int]) -> tuple[int, int, int, int]:
        high, wide = map(max, shape, self.least_extent)
        scale = min(self.height / high, self.width / wide)
        height, width = (max(1, round(side * scale)) for side in shape[:2])
        top, left = (self.canvas_shape[0] - height) // 2, (self.canvas_shape[1] - width) // 2
        return top, left, height, width

    def to_canvas(self, image: np.ndarray) -> np.ndarray:
        top, left, height, width = self._placement(image.shape)
        canvas = np.full(self.canvas_shape, FILL, np.uint8)
        pixels = to_eight_bits(image, self.window, "image array")
        canvas[top : top + height, left : left + width] = resize(
            pixels, (height, width), self.channels
        )
        return canvas

    def to_image(self, boxes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """Takes canvas boxes to the pixels of an image of `shape`, and clips them to it."""
        top, left, height, width = self._placement(shape)
        boxes = boxes.astype(float) - (left, top, left, top)
        boxes = geometry.rescale(boxes, (shape[1] / width, shape[0] / height))
        return geometry.clip(boxes, (0, 0, shape[1], shape[0]))
