"""The one image decoder and the one resizer. Images are (H, W, 1 or 3) uint8 arrays."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from stripjax.errors import InputError

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
FILL = 114  # the grey of everything that is not image


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image, or a damaged one") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read the image: {cause}") from error


def read_shape(path: Path) -> tuple[int, int]:
    """The (height, width) that `read_image` gives, from the file's header."""
    with _open(path) as image:
        # Pillow turns a TIFF as it opens it, and other formats only when asked.
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return image.size if turned else (image.height, image.width)


def read_image(path: Path) -> np.ndarray:
    """Decodes an 8-bit image, upright, dropping any transparency."""
    with _open(path) as image:
        if image.mode.startswith(("I", "F")):
            raise InputError(f"{path}: more than 8 bits a channel; convert it to 8-bit first")
        ImageOps.exif_transpose(image, in_place=True)
        return _to_array(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))


def _to_array(image: Image.Image) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)


def to_pillow(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)


def fitted_shape(shape: Sequence[int], frame: Sequence[int]) -> tuple[int, int]:
    """The largest (height, width) in the proportions of `shape` that fits inside `frame`."""
    scale = min(frame[0] / shape[0], frame[1] / shape[1])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize(image: np.ndarray, shape: tuple[int, int], channels: int) -> np.ndarray:
    """Shrinks by area or enlarges bilinearly, to at most `channels`: colour becomes luma for 1."""
    picture = to_pillow(image)
    if channels == 1:
        picture = picture.convert("L")
    shrinking = shape[0] * shape[1] < image.shape[0] * image.shape[1]
    method = Image.Resampling.BOX if shrinking else Image.Resampling.BILINEAR
    return _to_array(picture.resize(shape[::-1], method))


def check_images(paths: Sequence[Path]) -> None:
    """Decodes every image, so that a damaged one is found before any work starts."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda path: read_image(path).size, paths))


class Contents(NamedTuple):
    grey: bool  # true also of a grey picture saved as RGB
    digest: str  # equal for equal pixels


def survey(paths: Sequence[Path]) -> list[Contents]:
    """`check_images`, noting what each image holds."""

    def look(path: Path) -> Contents:
        image = read_image(path)
        grey = all(np.array_equal(image[..., 0], image[..., c]) for c in range(1, image.shape[-1]))
        pixels = (image[..., 0] if grey else image).tobytes()
        return Contents(grey, hashlib.sha256(pixels).hexdigest())

    with ThreadPoolExecutor() as pool:
        return list(pool.map(look, paths))
