"""Procedural steel-like images with NEU-DET's six kinds of defect, for the demo."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

SCHEME = "synthetic://"
SIDE = 128
NOTICE = (
    "These images are synthetic, and the scores say nothing about real steel. For real defects, "
    "get NEU-DET from its authors at Northeastern University or from Kaggle "
    "(kaustubhdikshit/neu-surface-defect-database), and train on it with "
    "--config fast --config.data.path=FOLDER."
)

Random = np.random.Generator


def _noise(rng: Random, shape: tuple[int, ...], blur: float | tuple[float, float]) -> np.ndarray:
    field = gaussian_filter(rng.normal(size=shape), blur)
    return (field - field.mean()) / field.std()


def _shape(rng: Random, heights: tuple[int, int], widths: tuple[int, int]) -> tuple[int, int]:
    return int(rng.integers(*heights)), int(rng.integers(*widths))


def _outline(shape: tuple[int, int], power: int) -> np.ndarray:
    """1 at the centre and 0 on a rounded shape that touches the sides; 2 gives an ellipse."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    return 1 - (abs(x) ** power + abs(y) ** power) ** (1 / power)


def _area(rng: Random, low: int, high: int) -> np.ndarray:
    return np.clip(_outline(_shape(rng, (low, high), (low, high)), 6) * 10, 0, 1)


def _crazing(rng: Random) -> np.ndarray:
    area = _area(rng, 34, 64)
    return -45 * area * np.exp(-((_noise(rng, area.shape, (1.6, 3.0)) / 0.3) ** 2))


def _inclusion(rng: Random) -> np.ndarray:
    shape = _shape(rng, (24, 56), (9, 17))
    return -55 * np.clip(3 * _outline(shape, 2) + 0.15 * _noise(rng, shape, (4, 1)), 0, 1)


def _patch(rng: Random) -> np.ndarray:
    shape = _shape(rng, (24, 52), (22, 44))
    body = np.clip(6 * _outline(shape, 2) + 0.5 * _noise(rng, shape, 2.5), 0, 1)
    return body * (8 * _noise(rng, shape, 1) - 70)


def _pitting(rng: Random) -> np.ndarray:
    area = _area(rng, 34, 64)
    return -60 * area * np.clip(2 * (_noise(rng, area.shape, 0.7) - 0.9), 0, 1)


def _scale(rng: Random) -> np.ndarray:
    area = _area(rng, 28, 52)
    flakes = _noise(rng, area.shape, 1.5)
    return area * (25 * np.clip(-flakes - 0.3, 0, 1) - 45 * np.clip(2 * (flakes - 0.4), 0, 1))


def _scratch(rng: Random) -> np.ndarray:
    length, width = _shape(rng, (36, 84), (10, 16))
    track = np.linspace(3, width - 4, length)[:: rng.choice([-1, 1]), None]
    line = np.exp(-(((np.arange(width)[None] - track) / 1.6) ** 2))
    line *= 70 + 8 * _noise(rng, (length, 1), 3)
    return line.T if rng.random() < 0.3 else line


DEFECTS: dict[str, Callable[[Random], np.ndarray]] = {
    "crazing": _crazing,
    "inclusion": _inclusion,
    "patches": _patch,
    "pitted_surface": _pitting,
    "rolled-in_scale": _scale,
    "scratches": _scratch,
}


def _draw(kind: str, rng: Random) -> tuple[np.ndarray, list[tuple[int, int, int, int]]]:
    shape = (SIDE, SIDE)
    image = rng.uniform(100, 165) + 8 * _noise(rng, shape, 18)  # uneven light
    image += 3 * _noise(rng, shape, (12, 0.7)) + rng.normal(0, 3, shape)  # rolling marks, grain
    taken = np.zeros(shape, bool)
    boxes = []
    for _ in range(rng.integers(2, 5)):
        mark = DEFECTS[kind](rng) * rng.uniform(0.7, 1.2)
        height, width = mark.shape
        top, left = int(rng.integers(SIDE - height)), int(rng.integers(SIDE - width))
        region = np.s_[top : top + height, left : left + width]
        if not taken[region].any():
            taken[max(0, top - 4) : top + height + 4, max(0, left - 4) : left + width + 4] = True
            image[region] += mark
            boxes.append((left, top, left + width, top + height))
    return image.clip(0, 255).astype(np.uint8), boxes


def write_synthetic(count: int, folder: Path) -> None:
    """Writes `count` images, always the same ones, with Pascal VOC XML."""
    for part in ("images", "annotations"):
        (folder / part).mkdir(parents=True)
    for index in range(count):
        number, position = divmod(index, len(DEFECTS))
        kind = list(DEFECTS)[position]
        image, boxes = _draw(kind, np.random.default_rng(index))
        name = f"{kind}_{number + 1}"
        Image.fromarray(image).save(folder / "images" / f"{name}.png", compress_level=1)
        objects = "".join(
            f"  <object><name>{kind}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            for x1, y1, x2, y2 in boxes
        )
        size = f"  <size><width>{SIDE}</width><height>{SIDE}</height></size>\n"
        xml = f"<annotation>\n{size}{objects}</annotation>\n"
        (folder / "annotations" / f"{name}.xml").write_text(xml)
