"""A model file: weights named by layer, and a description of how to use them."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from stripjax.data.dataset import Sample
from stripjax.errors import InputError
from stripjax.inference.preprocessing import Preprocessing
from stripjax.inference.tensor_files import (
    Tensors,
    read_tensors,
    write_safetensors,
    write_state_dict,
)
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network, Variables
from stripjax.models.state_dict import from_state_dict

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 3


@dataclasses.dataclass(frozen=True)
class Description:
    """All that inference needs beside the weights."""

    architecture: Architecture | None  # None for a user's own module
    classes: tuple[str, ...]
    anchors: list[Any] | None  # (3, 3, 2) in pixels; None for the anchor-free head
    preprocessing: Preprocessing
    nms_iou: float
    max_detections: int
    threshold: float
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
    ) -> "Description":
        inference, channels = config.inference, (architecture or config.model).channels
        return cls(
            architecture=architecture,
            classes=tuple(classes),
            anchors=np.asarray(anchors).tolist(),
            preprocessing=Preprocessing(*shape, inference.border, channels),
            nms_iou=inference.nms_iou,
            max_detections=inference.max_detections,
            threshold=inference.threshold,
            trained_on=trained_on,
            votes=inference.votes,
        )

    def with_window(self, window: Sequence[float] | None) -> "Description":
        if window is None:
            return self
        if len(window) != 2 or not -math.inf < window[0] < window[1] < math.inf:
            raise InputError(f"window: must be a lower and a higher value, not {window}")
        ends = float(window[0]), float(window[1])
        preprocessing = dataclasses.replace(self.preprocessing, window=ends)
        return dataclasses.replace(self, preprocessing=preprocessing)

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

    def header(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})


def model_path(model: str | Path) -> Path:
    """The file that a MODEL argument means: a workdir's model, or the file itself."""
    return Path(model, FILE_NAME) if Path(model).is_dir() else Path(model)


def write_model(path: Path, description: Description, variables: Variables) -> None:
    write_safetensors(path, flatten_dict(variables, sep="/"), description.header())


def write_torch_model(path: Path, description: Description, state: Mapping[str, Any]) -> None:
    write_state_dict(path, state, description.header())


def read_model(path: Path) -> tuple[Description, Variables]:
    """Reads either of the above."""
    tensors, header = read_tensors(path)
    if not header:
        raise InputError(
            f"{path}: not a stripjax model; if it is a YOLOv5 state dict, see stripjax import"
        )
    return parse_model(path, tensors, header)


def parse_model(path: Path, tensors: Tensors, header: str) -> tuple[Description, Variables]:
    description = _parse_header(path, header)
    if description.architecture is None or any("/" in name for name in tensors):
        return description, unflatten_dict(tensors, sep="/")
    variables = from_state_dict(tensors)  # of the twin, which its user may have rebuilt
    require_network(path, variables, description.architecture, len(description.classes))
    return description, variables


def _parse_header(path: Path, header: str) -> Description:
    try:
        fields = json.loads(header)
        version = fields.pop("format_version")
        if version <= FORMAT_VERSION:
            architecture = fields["architecture"]
            fields["architecture"] = architecture and Architecture(**architecture)
            window = fields["preprocessing"].pop("window", None)
            fields["preprocessing"] = Preprocessing(**fields["preprocessing"])
            fields["classes"] = tuple(fields["classes"])
            return Description(**fields).with_window(window)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a stripjax model; its description is unusable") from error
    raise InputError(f"{path}: format version {version} needs a newer stripjax")


def require_network(
    path: Path, variables: Variables, architecture: Architecture, classes: int
) -> None:
    """Raises unless `variables` are finite, and exactly the arrays of that network."""
    found = flatten_dict(variables, sep="/")
    needed = flatten_dict(Network(architecture, classes).variable_shapes(), sep="/")
    for name in needed | found:
        there, here = (side[name].shape if name in side else "absent" for side in (found, needed))
        if there != here:
            raise InputError(
                f"{path}: its layers were changed ({name} is {there}, and should be {here})"
            )
        if not np.isfinite(found[name]).all():
            raise InputError(f"{path}: {name} is not finite")
