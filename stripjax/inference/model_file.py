"""`model.safetensors`: weights named by layer, and a description of how to use them."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from stripjax.errors import InputError
from stripjax.files import write_whole
from stripjax.inference.preprocessing import Preprocessing
from stripjax.models.architecture import Architecture
from stripjax.models.network import Variables

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Description:
    """All that inference needs beside the weights."""

    architecture: Architecture | None  # None for a user's own module
    classes: tuple[str, ...]
    anchors: list[Any]  # (3, 3, 2) in pixels
    preprocessing: Preprocessing
    nms_iou: float
    max_detections: int
    threshold: float
    trained_on: list[str]  # `Sample.mark`s, by which eval keeps training images out of a score


def model_path(model: str | Path) -> Path:
    """The file that a MODEL argument means: a workdir's model, or the file itself."""
    return Path(model, FILE_NAME) if Path(model).is_dir() else Path(model)


def write_model(path: Path, description: Description, variables: Variables) -> None:
    flat = flatten_dict(variables, sep="/")
    tensors = {name: np.array(array, order="C") for name, array in flat.items()}
    header = {"format_version": FORMAT_VERSION, **dataclasses.asdict(description)}
    write_whole(path, save(tensors, {"stripjax": json.dumps(header)}))


def read_model(path: Path) -> tuple[Description, Variables]:
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: not a safetensors file, or a damaged one ({error})") from error
    try:
        header = json.loads(metadata["stripjax"])
        version = header.pop("format_version")
        if version <= FORMAT_VERSION:
            architecture = header["architecture"]
            header["architecture"] = architecture and Architecture(**architecture)
            header["preprocessing"] = Preprocessing(**header["preprocessing"])
            header["classes"] = tuple(header["classes"])
            return Description(**header), unflatten_dict(tensors, sep="/")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a stripjax model; its description is unusable") from error
    raise InputError(f"{path}: format version {version} needs a newer stripjax")
