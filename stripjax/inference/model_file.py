"""A model file: weights named by layer, and a description of how to use them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from stripjax.errors import InputError
from stripjax.inference.description import Description
from stripjax.inference.tensor_files import (
    Tensors,
    read_tensors,
    write_safetensors,
    write_state_dict,
)
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network, Variables
from stripjax.models.state_dict import from_state_dict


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


def open_model(path: Path, model: nn.Module | None) -> tuple[nn.Module, Description, Variables]:
    """The file's network, unless `model` stands in for it, with what `read_model` gives."""
    description, variables = read_model(path)
    if model is None:
        if description.architecture is None:
            raise InputError(
                f"{path}: holds the weights of your own module; "
                "open it in Python, as in Detector.load(path, model=module)"
            )
        model = Network(description.architecture, len(description.classes))
    return model, description, variables


def parse_model(path: Path, tensors: Tensors, header: str) -> tuple[Description, Variables]:
    description = Description.from_header(path, header)
    if description.architecture is None or any("/" in name for name in tensors):
        return description, unflatten_dict(tensors, sep="/")
    variables = from_state_dict(tensors)  # of the twin, which its user may have rebuilt
    require_network(path, variables, description.architecture, len(description.classes))
    return description, variables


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
