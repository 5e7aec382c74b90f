"""What a Detector takes: files, folders, glob patterns and arrays."""

import dataclasses
import glob
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stripjax.data.images import IMAGE_SUFFIXES, Embedded, ImageFile, read_image, to_eight_bits
from stripjax.errors import InputError
from stripjax.files import find_files
from stripjax.inference.preprocessing import Preprocessing

PICTURE_ENDING = ".detections.jpg"  # of what `predict` draws, which a search passes over
_MOST_BYTES = 2**26  # of one image's canvases at a time


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    """An image that is ready for any network with this `preprocessing`."""

    pixels: np.ndarray | None  # kept in place of canvases that would take too much memory
    made: list[np.ndarray]
    tiles: np.ndarray  # (T, 4): what each canvas shows
    path: ImageFile | None
    preprocessing: Preprocessing

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self.made if self.pixels is None else [self.pixels]))

    def canvases(self) -> Iterator[np.ndarray]:
        yield from self.made
        if self.pixels is not None:
            for x1, y1, x2, y2 in self.tiles.tolist():
                yield self.preprocessing.to_canvas(self.pixels[y1:y2, x1:x2])


Image = str | os.PathLike[str] | Embedded | np.ndarray | Prepared


def is_search(image: Any) -> bool:
    """Whether it is a folder or a pattern. A file may have `[` or `*` in its own name."""
    if not isinstance(image, str | os.PathLike):
        return False
    return os.path.isdir(image) or (glob.has_magic(str(image)) and not os.path.exists(image))


def expanded(images: Iterable[Any]) -> Iterator[Any]:
    """The same, with each folder and pattern replaced by its image files."""
    for image in images:
        yield from _search(image) if is_search(image) else [image]


def _search(place: str | os.PathLike[str]) -> list[Path]:
    matches = [place] if os.path.isdir(place) else sorted(glob.glob(str(place), recursive=True))
    found: list[Path] = []
    for match in map(Path, matches):
        found += find_files(match, IMAGE_SUFFIXES) if match.is_dir() else [match]
    found = [
        path
        for path in dict.fromkeys(found)
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.endswith(PICTURE_ENDING)
    ]
    if not found:
        verb = "holds" if os.path.isdir(place) else "matches"
        raise InputError(f"{place}: {verb} no images ({', '.join(IMAGE_SUFFIXES)})")
    return found


def prepare(image: Image, preprocessing: Preprocessing) -> Prepared:
    if isinstance(image, Prepared):
        if image.preprocessing != preprocessing:
            raise InputError(
                "prepared image: is for a model of another size, colour, window or tiling"
            )
        return image
    path: ImageFile | None = None
    if isinstance(image, str | os.PathLike | Embedded):
        path = image if isinstance(image, Embedded) else Path(image)
        pixels = read_image(path, preprocessing.window)
    else:
        pixels = to_eight_bits(_checked(image), preprocessing.window, "image array")
    tiles = preprocessing.tiles(pixels.shape)
    uncut = Prepared(pixels, [], tiles, path, preprocessing)
    if len(tiles) * math.prod(preprocessing.canvas_shape) > _MOST_BYTES:
        return uncut
    return Prepared(None, list(uncut.canvases()), tiles, path, preprocessing)


def _checked(image: np.ndarray) -> np.ndarray:
    image = np.asarray(image)
    pixels = image[..., None] if image.ndim == 2 else image
    usable = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and pixels.size > 0
    if not usable or pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"image array: needs uint8 or uint16 of shape (H, W) or (H, W, 1, 3 or 4 channels), "
            f"not {image.dtype} of shape {image.shape}"
        )
    return pixels[..., :3]
