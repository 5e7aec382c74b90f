"""The one way from an image to the network's canvas, and from the canvas's boxes back."""

import dataclasses

import numpy as np

from stripjax import boxes as geometry
from stripjax.data.images import FILL, Window, fitted_shape, resize, to_eight_bits


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Fits an image inside `height` x `width`, undistorted, and centres it within a grey border."""

    height: int
    width: int
    border: int
    channels: int
    window: Window | None = None  # for images of more than 8 bits

    @property
    def canvas_shape(self) -> tuple[int, int, int]:
        return self.height + 2 * self.border, self.width + 2 * self.border, self.channels

    def _placement(self, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
        height, width = fitted_shape(shape, (self.height, self.width))
        top, left = (self.canvas_shape[0] - height) // 2, (self.canvas_shape[1] - width) // 2
        return top, left, height, width

    def to_canvas(self, image: np.ndarray, origin: object = "image array") -> np.ndarray:
        top, left, height, width = self._placement(image.shape)
        canvas = np.full(self.canvas_shape, FILL, np.uint8)
        picture = resize(to_eight_bits(image, self.window, origin), (height, width), self.channels)
        canvas[top : top + height, left : left + width] = picture
        return canvas

    def to_image(self, boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Takes canvas boxes to the pixels of an image of `shape`, and clips them to it."""
        top, left, height, width = self._placement(shape)
        boxes = boxes.astype(float) - (left, top, left, top)
        boxes = geometry.rescale(boxes, (shape[1] / width, shape[0] / height))
        return geometry.clip(boxes, (0, 0, shape[1], shape[0]))
