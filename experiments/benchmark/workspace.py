"""The scratch folder that the contenders share, and what they start from."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np


def root() -> Path:
    return Path(os.environ["BENCHMARK_FOLDER"])


def device() -> str:
    return os.environ["BENCHMARK_DEVICE"]


def classes() -> list[str]:
    return json.loads((root() / "classes.json").read_text())


def subset(every: int) -> Path:
    """Holds every `every`th image of each split: lists for stripjax, and YOLO's layout."""
    return root() / f"every-{every}"


def own_folder() -> Path:
    return root() / f"process-{os.getpid()}"


def frames(count: int, shape: Any) -> list[np.ndarray]:
    """Grey pictures as RGB arrays, as a camera's driver or an image file would give them."""
    grey = np.random.default_rng(0).integers(256, size=(count, *shape, 1), dtype=np.uint8)
    return list(grey.repeat(3, -1))


def deform_operands(batch: int, side: int, inputs: int, outputs: int) -> list[np.ndarray]:
    """Channels-last input, offsets and mask for stride 2, and a (3, 3, in, out) kernel."""
    rng, small = np.random.default_rng(0), (batch, side // 2, side // 2)
    shapes = (batch, side, side, inputs), (*small, 18), (*small, 9), (3, 3, inputs, outputs)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def lay_out(folder: Path, data: Path, splits: Path, steps: set[int]) -> None:
    """Writes the subsets that `subset` names. Images are linked, not copied."""
    from stripjax import boxes as geometry  # the peers' Python never gets here
    from stripjax.data.reading import read_dataset
    from stripjax.data.splits import read_splits, write_splits

    dataset = read_dataset(data)
    (folder / "classes.json").write_text(json.dumps(dataset.classes))
    (folder / "data").symlink_to(data.resolve())
    for every in steps:
        place = folder / f"every-{every}"
        chosen = {name: part[::every] for name, part in read_splits(splits, dataset).items()}
        write_splits(place, chosen)
        for name, samples in chosen.items():
            for kind in ("images", "labels"):
                (place / kind / name).mkdir(parents=True)
            for s in samples:
                image = data / s.relative
                (place / "images" / name / image.name).symlink_to(image.resolve())
                shares = np.hstack([geometry.centres(s.boxes), geometry.sizes(s.boxes)])
                rows = np.column_stack([s.labels, shares / (s.shape[::-1] * 2)])
                np.savetxt(place / "labels" / name / f"{s.name}.txt", rows, "%g")
        folders = {name: f"images/{name}" for name in chosen}
        description = {"path": str(place), **folders, "names": dataset.classes}
        (place / "data.yaml").write_text(json.dumps(description))
