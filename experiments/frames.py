"""Large frames to measure on: generated ones with small defects, and stitched strips.

python -m experiments.frames FOLDER [--count N]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from stripjax.data.dataset import Sample
from stripjax.data.images import decoders, read_image

HEIGHT, WIDTH = 1000, 2048
CLASSES = ("inclusion", "pit", "scratch")
DEFECTIVE_SHARE = 0.4

Random = np.random.Generator


def _blob(rng: Random, height: Any, width: Any) -> np.ndarray:
    y, x = np.meshgrid(
        *(np.linspace(-1, 1, side + 2)[1:-1] for side in (height, width)), indexing="ij"
    )
    return np.clip(3 * (1 - np.hypot(x, y)) + 0.2 * rng.normal(size=x.shape), 0, 1)


def _defect(kind: str, rng: Random) -> np.ndarray:
    """Grey levels to add, as large as the defect's box."""
    if kind == "inclusion":
        return -30 * _blob(rng, rng.integers(14, 40), rng.integers(5, 10))
    if kind == "pit":
        return -40 * _blob(rng, *rng.integers(6, 13) + rng.integers(2, size=2))
    length, width = int(np.exp(rng.uniform(np.log(50), np.log(700)))), rng.integers(6, 13)
    track = np.linspace(2, width - 3, length)[:: rng.choice([-1, 1]), None]
    return 30 * np.exp(-(((np.arange(width) - track) / 1.2) ** 2))


def draw_frame(number: int) -> tuple[np.ndarray, list[Any]]:
    """A frame with rolling marks, grain and harmless stains, and its (class, x, y, w, h) rows."""
    rng = np.random.default_rng(number)
    light = Image.fromarray(rng.normal(0, 7, (5, 9)).astype(np.float32)).resize((WIDTH, HEIGHT))
    marks = gaussian_filter1d(rng.normal(0, 28, (HEIGHT, WIDTH)), 12, axis=0)
    image = rng.uniform(100, 160) + np.asarray(light) + marks + rng.normal(0, 4, marks.shape)
    rows, kinds = [], rng.integers(len(CLASSES), size=rng.integers(1, 5)).tolist()
    for label in [-1] * rng.integers(6) + kinds * (rng.random() < DEFECTIVE_SHARE):
        if label < 0:
            mark = gaussian_filter(np.pad(-18 * _blob(rng, *rng.integers(10, 50, 2)), 12), 4)
        else:
            mark = _defect(CLASSES[label], rng) * rng.uniform(0.6, 1.3)
        (height, width), (y, x) = mark.shape, rng.integers(np.subtract(image.shape, mark.shape))
        image[y : y + height, x : x + width] += mark
        rows += [(label, x, y, width, height)] * (label >= 0)
    return image.clip(0, 255).astype(np.uint8), rows


def write_frames(folder: Path, count: int, first: int = 0) -> None:
    """In YOLO's layout. A clean frame has an empty label file."""

    def write(number: int) -> None:
        pixels, rows = draw_frame(number)
        Image.fromarray(pixels).save(folder / "images" / f"frame{number:05}.jpg", quality=90)
        lines = [
            f"{label} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n"
            for label, x, y, w, h in rows
        ]
        (folder / "labels" / f"frame{number:05}.txt").write_text("".join(lines))

    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    with decoders() as pool:
        list(pool.map(write, range(first, first + count)))


def stitch(samples: Sequence[Sample], columns: int, lead: int = 0) -> tuple[np.ndarray, Sample]:
    """Images of one size, laid row by row after `lead` columns of grey."""
    height, width = samples[0].shape
    rows = len(samples) // columns
    pixels, boxes = np.full((rows * height, lead + columns * width, 1), 128, np.uint8), []
    for i, sample in enumerate(samples):
        x, y = lead + i % columns * width, i // columns * height
        pixels[y : y + height, x : x + width] = read_image(sample.path)[..., :1]
        boxes.append(sample.boxes + (x, y) * 2)
    labels = np.concatenate([sample.labels for sample in samples])
    return pixels, Sample("strip", Path(), pixels.shape[:2], np.concatenate(boxes), labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes generated frames with small defects.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--first", type=int, default=0, help="the first frame's number and seed")
    write_frames(**vars(parser.parse_args()))
