"""Reading a state dict of the original YOLOv5, from release 6.0 on, under its own key names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from stripjax.config import image_shape
from stripjax.errors import InputError
from stripjax.inference.description import Description
from stripjax.inference.model_file import require_network
from stripjax.inference.tensor_files import Tensors, read_tensors
from stripjax.models.architecture import STRIDES, Architecture
from stripjax.models.head import ANCHORS_PER_LEVEL
from stripjax.models.network import Variables
from stripjax.models.state_dict import from_state_dict

# YOLOv5 numbers its layers. The gaps are upsamplings and concatenations, which have no weights.
_BACKBONE = ["stem", *(f"{kind}{n}" for n in range(2, 6) for kind in ("down", "stage")), "pyramid"]
_NECK = {10: "lateral5", 13: "middle4", 14: "lateral4", 17: "out3"}
_NECK |= {18: "down3", 20: "out4", 21: "down4", 23: "out5"}
_LAYERS = {str(number): f"backbone.{name}" for number, name in enumerate(_BACKBONE)}
_LAYERS |= {str(number): f"neck.{name}" for number, name in _NECK.items()}
_RENAMINGS = [
    (r"^24\.m\.([012])\.", lambda match: f"head{int(match[1]) + 3}."),
    (r"^9\.cv1", "9.reduce"),
    (r"^9\.cv2", "9.out"),
    (r"\.m\.(\d+)\.cv1", r".bottleneck\1.mix"),
    (r"\.m\.(\d+)\.cv2", r".bottleneck\1.spatial"),
    (r"\.cv([123])", lambda match: (".main", ".bypass", ".out")[int(match[1]) - 1]),
    (r"\.conv\.", "."),
    (r"\.bn\.", ".norm."),
    (r"^\d+", lambda match: _LAYERS.get(match[0], match[0])),
]
_WRAPPERS = r"^((model|module|_orig_mod)\.)+"  # torch.hub, DataParallel and torch.compile add these


class Imported(NamedTuple):
    architecture: Architecture
    classes: int  # a state dict does not name them
    anchors: np.ndarray  # (3, 3, 2) in pixels
    variables: Variables


def twin_key(key: str) -> str:
    """The twin's name for one of YOLOv5's: "model.0.bn.bias" is "backbone.stem.norm.bias"."""
    key = re.sub(_WRAPPERS, "", key)
    for pattern, replacement in _RENAMINGS:
        key = re.sub(pattern, replacement, key)  # type: ignore[call-overload]
    return key


def from_yolov5(path: Path, tensors: Tensors) -> Imported:
    """Reads any width and depth, so YOLOv5n, m, l and x as well."""
    state = {twin_key(key): array.astype(np.float32) for key, array in tensors.items()}
    if "backbone.stem.bias" in state:
        raise InputError(
            f"{path}: its batch norms are fused into the convolutions, as torch.hub does; "
            "extract the state dict from the checkpoint file, as docs/pytorch.md shows"
        )
    state.pop("24.anchor_grid", None)

    def width(layer: str) -> int:
        return len(state[f"{layer}.weight"])

    def depth(layer: str) -> int:
        return sum(key.startswith(f"{layer}.") and key.endswith(".mix.weight") for key in state)

    try:
        anchors = state.pop("24.anchors").reshape(len(STRIDES), ANCHORS_PER_LEVEL, 2)
        architecture = Architecture(
            channels=state["backbone.stem.weight"].shape[1],
            widths=(width("backbone.stem"), *(width(f"backbone.down{n}") for n in range(2, 6))),
            depths=tuple(depth(f"backbone.stage{n}") for n in range(2, 6)),
            neck_widths=tuple(width(f"neck.out{n}.out") for n in range(3, 6)),
            neck_depth=depth("neck.out3"),
        )
        if any(key[:1].isdigit() for key in state):
            raise ValueError("a layer that YOLOv5s lacks")
        classes = max(1, width("head3") // ANCHORS_PER_LEVEL - 5)
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(
            f"{path}: neither a stripjax model nor a state dict of YOLOv5 6.0 or later, with three "
            "levels of anchors (so not a P6, segmentation or anchor-free 'u' model)"
        ) from error
    variables = from_state_dict(state)
    require_network(path, variables, architecture, classes)
    return Imported(architecture, classes, anchors * np.reshape(STRIDES, (-1, 1, 1)), variables)


def import_model(
    path: Path, classes: Sequence[str], config: ConfigDict
) -> tuple[Description, Variables]:
    """A whole model from a state dict, its class names, and a config's size and inference keys."""
    tensors, header = read_tensors(path)
    if header:
        raise InputError(f"{path}: is a stripjax model already")
    found = from_yolov5(path, tensors)
    if not len(classes) == len(set(classes)) == found.classes:
        raise InputError(
            f"{path}: has {found.classes} classes, so --classes needs as many different names, "
            f"not {', '.join(classes)}"
        )
    description = Description.from_config(
        config, image_shape(config), found.architecture, classes, found.anchors, []
    )
    return description, found.variables
