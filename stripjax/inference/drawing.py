"""Pictures with boxes drawn on them."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stripjax import boxes as geometry
from stripjax.data.images import fitted_shape, resize, to_pillow
from stripjax.inference.detections import Detections

# Light enough to stand out on steel and to carry black text.
_COLOURS = "#ffb000 #56b4e9 #3ddc97 #ff7f7f #d59bff #f0e442 #00e0e0 #ff9bd2 #b5d96b #d9a679".split()  # noqa: SIM905


_font = functools.cache(ImageFont.load_default)


def class_colour(class_id: int) -> str:
    return _COLOURS[class_id % len(_COLOURS)]


def draw(
    image: np.ndarray,
    boxes: np.ndarray,
    class_ids: Sequence[int] | np.ndarray,
    captions: Sequence[str],
    side: int,
) -> Image.Image:
    """Draws captioned boxes, the first on top, on `image` resized to a longer side of `side`."""
    height, width = fitted_shape(image.shape, (side, side))
    picture = to_pillow(resize(image, (height, width), 3)).convert("RGB")
    boxes = geometry.rescale(boxes, (width / image.shape[1], height / image.shape[0]))
    inside = geometry.area(geometry.clip(boxes, (0, 0, width, height))) > 0
    boxes = geometry.clip(boxes, (0, 0, width - 1, height - 1))
    pen = ImageDraw.Draw(picture)
    size = int(np.clip(min(height, width) // 40, 12, 32))
    font = _font(size)
    marks = list(zip(boxes.tolist(), map(class_colour, class_ids), captions, strict=True))
    marks = [mark for mark, shows in zip(marks, inside, strict=True) if shows][::-1]
    for box, colour, _ in marks:
        pen.rectangle(box, outline=colour, width=size // 6)
    for (x1, y1, _, _), colour, caption in marks:
        if caption:
            length = font.getlength(caption) + 4
            left, top = max(0, min(x1, width - length)), max(0, y1 - size - 3)
            pen.rectangle((left, top, left + length, top + size + 3), fill=colour)
            pen.text((left + 2, top), caption, fill="black", font=font)
    return picture


def draw_detections(image: np.ndarray, found: Detections, side: int) -> Image.Image:
    captions = [
        f"{name} {score:.2f}" for name, score in zip(found.labels, found.scores, strict=True)
    ]
    return draw(image, found.boxes, found.class_ids, captions, side)
