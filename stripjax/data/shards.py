"""A TensorFlow Datasets builder for any dataset that stripjax reads."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from stripjax import boxes as geometry
from stripjax.data.checks import Checked
from stripjax.data.dataset import Sample, Splits
from stripjax.data.formats.tfds import EXACT_BOX, library, quietly
from stripjax.data.images import decode, read_header
from stripjax.errors import InputError

tfds = library()
_TFDS_NAMES = {"train": "train", "val": "validation", "test": "test"}


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg,name-defined]
    """Examples have the features of TFDS's `voc` and `coco`, so other programs read them too."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, checked: Checked, splits: Splits, name: str, data_dir: Path) -> None:
        self.name, self._checked, self._splits = name, checked, splits
        super().__init__(data_dir=data_dir, file_format="tfrecord")

    def _info(self) -> Any:
        kinds, checked = tfds.features, self._checked
        objects = {
            "label": kinds.ClassLabel(names=list(checked.dataset.classes)),
            "bbox": kinds.BBoxFeature(),
            EXACT_BOX: kinds.Tensor(shape=(4,), dtype=np.float64, encoding="bytes"),
            "is_difficult": np.bool_,
            "is_crowd": np.bool_,
        }
        shape = None, None, 1 if checked.grey else 3
        features = {
            "image": kinds.Image(shape=shape, dtype=np.uint16 if checked.window else np.uint8),
            "image/filename": kinds.Text(),
            "objects": kinds.Sequence(objects),
        }
        return tfds.core.DatasetInfo(builder=self, features=kinds.FeaturesDict(features))

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {_TFDS_NAMES[k]: self._generate_examples(part) for k, part in self._splits.items()}

    def _generate_examples(self, samples: list[Sample]) -> Iterator[tuple[str, dict[str, Any]]]:
        for sample in samples:
            rows = [*zip(sample.labels.tolist(), sample.boxes, strict=True), *sample.crowds]
            objects = []
            for row, (label, box) in enumerate(rows):
                pixels = np.array(box, float)
                x1, y1, x2, y2 = geometry.rescale(pixels, 1 / np.array(sample.shape[::-1])).clip(
                    0, 1
                )
                objects.append(
                    {
                        "label": label,
                        "bbox": tfds.features.BBox(y1, x1, y2, x2),
                        EXACT_BOX: pixels,
                        "is_difficult": row in sample.difficult,
                        "is_crowd": row >= len(sample.boxes),
                    }
                )
            example = {"image": _encoded(sample), "image/filename": sample.relative}
            yield sample.name, example | {"objects": objects}


def _encoded(sample: Sample) -> bytes:
    """The file as it is if TensorFlow would see the same picture, and otherwise a PNG."""
    content = sample.path.read_bytes()
    if content.startswith((b"\xff\xd8", b"\x89PNG")) and read_header(sample.path).orientation == 1:
        return content
    pixels = decode(sample.path)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{sample.path}: has {pixels.dtype} pixels; shards take 8 or 16 bits")
    return bytes(imagecodecs.png_encode(pixels, level=1))


def write_shards(checked: Checked, splits: Splits, name: str, data_dir: Path) -> Path:
    """Returns the new set's folder, which appears only once it is whole."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"--name {name}: TFDS takes only lower-case letters, digits and _")
    with quietly():
        builder = Builder(checked, splits, name, data_dir)
        if builder.is_prepared():
            raise InputError(f"{builder.data_dir}: exists; remove it, or choose another --name")
        builder.download_and_prepare()
    return Path(builder.data_dir)
