"""What a model says about itself, in any kind of model file. Nothing here needs JAX."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stripjax.data import MIN_TILE
from stripjax.data.dataset import Sample
from stripjax.data.tiles import Tiling
from stripjax.errors import InputError
from stripjax.inference.preprocessing import Preprocessing
from stripjax.models.architecture import Architecture

FILE_NAME = "model.safetensors"
HEADER = "stripjax"  # the key under which a file keeps its description
FORMAT_VERSION = 5
_UNFITTED = {"anchors": 0.25, "anchor_free": 0.1}  # each head's usual best threshold
_OVERLAP = 0.5  # for a model that has none of its own

Threshold = float | Mapping[str, float] | None


@dataclasses.dataclass(frozen=True)
class Description:
    """All that inference needs beside the weights."""

    architecture: Architecture | None  # None for a user's own module
    classes: tuple[str, ...]
    anchors: list[Any] | None  # (levels, 3, 2) in pixels; None for the anchor-free head
    preprocessing: Preprocessing
    nms_iou: float
    max_detections: int
    thresholds: tuple[float, ...]  # for each class, the score to exceed
    trained_on: list[str]  # `Sample.mark`s, by which eval keeps training images out of a score
    votes: int = 0  # version 1 has no box voting

    @classmethod
    def from_config(
        cls,
        config: Any,
        shape: tuple[int, int],
        architecture: Architecture | None,
        classes: Sequence[str],
        anchors: Any,
        trained_on: list[str],
        tiling: Tiling | None = None,
    ) -> "Description":
        inference, model = config.inference, architecture or config.model
        given = inference.threshold
        return cls(
            architecture=architecture,
            classes=tuple(classes),
            anchors=np.asarray(anchors).tolist(),
            preprocessing=Preprocessing(*shape, inference.border, model.channels, tiling=tiling),
            nms_iou=inference.nms_iou,
            max_detections=inference.max_detections,
            thresholds=(_UNFITTED[model.head] if given == "auto" else given,) * len(classes),
            trained_on=trained_on,
            votes=inference.votes,
        )

    @classmethod
    def from_header(cls, path: Path, header: str) -> "Description":
        try:
            fields = json.loads(header)
            version = fields.pop("format_version")
            if version <= FORMAT_VERSION:
                if version < 4:
                    fields["thresholds"] = [fields.pop("threshold")] * len(fields["classes"])
                architecture, fit = fields["architecture"], fields["preprocessing"]
                window, tiling = fit.pop("window", None), fit.pop("tiling", None)
                fields.update(
                    architecture=architecture and Architecture(**architecture),
                    preprocessing=Preprocessing(**fit, tiling=tiling and Tiling(**tiling)),
                    classes=tuple(fields["classes"]),
                    thresholds=tuple(fields["thresholds"]),
                )
                return cls(**fields).with_window(window)
        except (KeyError, TypeError, ValueError) as error:
            message = f"{path}: not a stripjax model; its description is unusable"
            raise InputError(message) from error
        raise InputError(f"{path}: format version {version} needs a newer stripjax")

    def header(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    def with_window(self, window: Sequence[float] | None) -> "Description":
        if window is None:
            return self
        if len(window) != 2 or not -math.inf < window[0] < window[1] < math.inf:
            raise InputError(f"window: must be a lower and a higher value, not {window}")
        return self._preprocessed(window=(float(window[0]), float(window[1])))

    def with_tile(self, side: int | None) -> "Description":
        """With tiles whose longer side is that many of a frame's pixels, or for 0, with none."""
        if side is None:
            return self
        if side != 0 and side < MIN_TILE:
            raise InputError(f"tile: must be {MIN_TILE} or more, or 0 for none, not {side}")
        own = self.preprocessing
        overlap = own.tiling.overlap if own.tiling else _OVERLAP
        tiling = Tiling.of_side(side, (own.height, own.width), overlap) if side else None
        return self._preprocessed(tiling=tiling)

    def _preprocessed(self, **changes: Any) -> "Description":
        preprocessing = dataclasses.replace(self.preprocessing, **changes)
        return dataclasses.replace(self, preprocessing=preprocessing)

    def with_threshold(self, threshold: Threshold) -> "Description":
        """With one threshold for all classes, or with new ones for those that are named."""
        if threshold is None:
            return self
        if not isinstance(threshold, Mapping):
            threshold = dict.fromkeys(self.classes, threshold)
        for name, value in threshold.items():
            if name not in self.classes:
                raise InputError(f"threshold: {name!r} is not one of {', '.join(self.classes)}")
            if not 0 <= value <= 1:
                raise InputError(f"threshold: must be from 0 to 1, not {value}")
        values = {**self.thresholds_by_class, **threshold}.values()
        return dataclasses.replace(self, thresholds=tuple(map(float, values)))

    @property
    def thresholds_by_class(self) -> dict[str, float]:
        return dict(zip(self.classes, self.thresholds, strict=True))

    @property
    def anchor_array(self) -> np.ndarray | None:
        return None if self.anchors is None else np.array(self.anchors, np.float32)

    @property
    def suppression(self) -> tuple[float, int, int]:
        """The arguments of NMS that follow the threshold."""
        return self.nms_iou, self.max_detections, self.votes

    def trained_among(self, samples: Iterable[Sample]) -> list[Sample]:
        marks = set(self.trained_on)
        return [sample for sample in samples if sample.mark in marks]


def model_path(model: str | Path) -> Path:
    """The file that a MODEL argument means: a workdir's model, or the file itself."""
    return Path(model, FILE_NAME) if Path(model).is_dir() else Path(model)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"
