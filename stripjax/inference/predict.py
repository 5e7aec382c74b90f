"""Running a model over files and folders, and saving what it finds."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stripjax.data.images import IMAGE_SUFFIXES, Window, check_images, read_image
from stripjax.errors import InputError
from stripjax.files import find_files, write_json
from stripjax.inference.detector import Detector
from stripjax.inference.drawing import draw_detections

_PICTURE_ENDING = ".detections.jpg"
_MIN_PICTURE_SIDE = 400  # smaller images are enlarged, so that captions do not hide them


def predict_files(
    model: Path,
    inputs: Sequence[Path],
    threshold: float | None,
    out: Path | None,
    flips: bool = False,
    window: Window | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields each image's `path` and `detections`. With `out`, also saves them, and pictures."""
    paths = _list_images(inputs)
    detector = Detector.load(model, flips=flips, window=window)
    window = detector.description.preprocessing.window
    check_images(paths, window)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    taken = {str(path.resolve()).casefold() for path in paths}
    records = []
    for path, found in zip(paths, detector.stream(paths, threshold), strict=True):
        record = {"path": str(path), "detections": found.to_json()}
        if out:
            image = read_image(path, window)
            picture = _free_name(out, path.stem, taken)
            side = max(_MIN_PICTURE_SIDE, *image.shape)
            draw_detections(image, found, side).save(picture, quality=92, subsampling=0)
            record["picture"] = str(picture)
        records.append(record)
        yield record
    if out:
        write_json(out / "predictions.json", {"images": records})


def _list_images(inputs: Sequence[Path]) -> list[Path]:
    paths = []
    for given in inputs:
        if not given.exists():
            raise InputError(f"{given}: no such file or folder")
        found = [given]
        if given.is_dir():
            found = find_files(given, IMAGE_SUFFIXES)
            found = [path for path in found if not path.name.endswith(_PICTURE_ENDING)]
            if not found:
                raise InputError(f"{given}: holds no images ({', '.join(IMAGE_SUFFIXES)})")
        paths += found
    return paths


def _free_name(out: Path, stem: str, taken: set[str]) -> Path:
    """A picture's path that is neither an input nor another picture of this call."""
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    while True:
        path = out / (next(stems) + _PICTURE_ENDING)
        if (key := str(path.resolve()).casefold()) not in taken:
            taken.add(key)
            return path
