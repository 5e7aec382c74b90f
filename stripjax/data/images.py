"""The one image decoder and the one resizer. Images are (H, W, 1 or 3) uint8 arrays."""

import dataclasses
import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from stripjax.errors import InputError

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
FILL = 114  # the grey of everything that is not image
MAX_PIXELS = 178_000_000  # just within Pillow's own limit
_PIXELS_AT_ONCE = 2**28  # in all the threads that decode
_FORMATS = ("BMP", "JPEG", "PNG", "TIFF", "WEBP", "GIF", "PPM")  # whatever a file's suffix says

Window = tuple[float, float]  # the values of a deeper image that become 0 and 255

# Pillow warns from half of its limit, and line-scan strips are that large.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclasses.dataclass(frozen=True, eq=False)
class Embedded:
    """An image file that is kept inside another file."""

    container: Path
    name: str
    read_bytes: Callable[[], bytes]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def __str__(self) -> str:
        return f"{self.container} ({self.name})"


ImageFile = Path | Embedded


class Header(NamedTuple):
    shape: tuple[int, int]  # height and width, upright
    orientation: int  # EXIF's; 1 is upright as stored


@contextmanager
def _open(path: ImageFile) -> Iterator[Image.Image]:
    too_large = f"{path}: has over {MAX_PIXELS:,} pixels, which is the limit"
    try:
        file = io.BytesIO(path.read_bytes()) if isinstance(path, Embedded) else path
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image, or a damaged one") from error
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except (OSError, SyntaxError, ValueError, LookupError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read the image: {cause}") from error


def _orientation(image: Image.Image) -> int:
    # The base class's method, because PNG's decodes the whole image to look behind it.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def turn_for(orientation: int) -> tuple[bool, bool, bool]:
    """What sets a stored image upright: whether to transpose it, then flip x, then flip y."""
    return orientation > 4, orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


def read_header(path: ImageFile) -> Header:
    with _open(path) as image:
        orientation = _orientation(image)
        # Pillow turns a TIFF as it opens it, and other formats only when asked.
        turned = image.format != "TIFF" and orientation > 4
        return Header(image.size if turned else (image.height, image.width), orientation)


def decode(path: ImageFile) -> np.ndarray:
    """An image's (H, W, 1 or 3) values at their own depth, upright and without transparency."""
    with _open(path) as image:
        orientation = _orientation(image)
        if _is_deep_colour(image):
            pixels = _decode_deep_colour(path, image)
        else:
            orientation = 1 if image.format == "TIFF" else orientation
            if image.mode == "P":  # by way of RGBA, which takes any kind of transparency
                image = image.convert("RGBA")
            if not image.mode.startswith(("I", "F")) and image.mode not in ("L", "RGB"):
                image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
            pixels = _to_array(image)
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError(f"{path}: has pixels that are not finite")
    transpose, flip_x, flip_y = turn_for(orientation)
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    pixels = pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def _is_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow would keep only the high byte, and so four bits of a 12-bit camera's."""
    return image.mode in ("RGB", "RGBA") and (
        image.format in ("PNG", "TIFF") and ";16" in str(image.tile[0].args)  # type: ignore[attr-defined]
    )


def _decode_deep_colour(path: ImageFile, image: Image.Image) -> np.ndarray:
    import imagecodecs

    if image.format == "PNG":
        pixels = imagecodecs.png_decode(path.read_bytes())
    else:
        pixels = imagecodecs.tiff_decode(path.read_bytes())
        if image.getexif().get(ExifTags.Base.PlanarConfiguration) == 2:
            pixels = np.moveaxis(pixels, 0, -1)
    return pixels[..., : 3 if pixels.shape[-1] > 2 else 1]


def to_eight_bits(pixels: np.ndarray, window: Window | None, origin: object) -> np.ndarray:
    """Spreads `window` over 0 to 255. An 8-bit image stays as it is."""
    if pixels.dtype == np.uint8:
        return pixels
    if window is None:
        raise InputError(
            f"{origin}: has more than 8 bits a channel, and the model was trained on 8; give the "
            "values that mean black and white, such as --window 0 4095 for 12 bits"
        )
    low, high = window
    if np.median(pixels[::16, ::16]) > high + (high - low):
        raise InputError(
            f"{origin}: most of its values are far above the window of {low:g} to {high:g}; "
            "is it of another bit depth?"
        )

    def spread(values: np.ndarray) -> np.ndarray:
        return np.rint(np.clip((values - float(low)) * (255 / (high - low)), 0, 255)).astype("u1")

    return spread(np.arange(2**16))[pixels] if pixels.dtype == np.uint16 else spread(pixels)


def read_image(path: ImageFile, window: Window | None = None) -> np.ndarray:
    return to_eight_bits(decode(path), window, path)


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
    if image.shape[:2] == tuple(shape) and image.shape[2] <= channels:
        return image
    picture = to_pillow(image)
    if channels == 1 and picture.mode != "L":
        picture = picture.convert("L")
    shrinking = shape[0] * shape[1] < image.shape[0] * image.shape[1]
    method = Image.Resampling.BOX if shrinking else Image.Resampling.BILINEAR
    # Across, then down. Pillow's own order depends on its version, and each pass rounds.
    picture = picture.resize((shape[1], picture.height), method)
    return _to_array(picture.resize(shape[::-1], method))


def decoders(pixels: int = 1) -> ThreadPoolExecutor:
    """A thread for each core, or fewer where images of `pixels` would take too much memory."""
    return ThreadPoolExecutor(max(1, min(os.cpu_count() or 1, _PIXELS_AT_ONCE // pixels)))


def check_images(paths: Sequence[ImageFile], window: Window | None) -> None:
    """Decodes every image, so that a damaged one is found before any work starts."""
    with decoders() as pool:
        list(pool.map(lambda path: read_image(path, window).size, paths))
