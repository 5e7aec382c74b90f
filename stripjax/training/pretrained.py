"""`init_from`: which of another model's weights a run starts with."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from stripjax.console import say
from stripjax.errors import InputError
from stripjax.inference.description import FILE_NAME, model_path
from stripjax.inference.model_file import parse_model
from stripjax.inference.tensor_files import Tensors, read_tensors
from stripjax.inference.yolov5 import from_yolov5
from stripjax.models.architecture import Architecture
from stripjax.models.cost import count_parameters
from stripjax.models.network import Variables
from stripjax.training.imagenet import from_resnet, is_resnet
from stripjax.training.setup import Setup

_HUB = "hf://"
_STEM = "params/backbone/stem/kernel"


class Pretrained(NamedTuple):
    arrays: Tensors  # by their names in a model file
    anchors: np.ndarray | None  # those that the head was trained for, if it is loaded
    trained_on: list[str]


def locate(source: str) -> Path:
    """The file that `init_from` means. One on Hugging Face is downloaded once, to its cache."""
    if not source.startswith(_HUB):
        return model_path(Path(source).expanduser())
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source.removeprefix(_HUB), FILE_NAME))
    except Exception as error:  # the hub's own kinds, and those of its HTTP client
        raise InputError(
            f"{source}: cannot download its {FILE_NAME} ({type(error).__name__}); "
            "copy that file here, and set init_from to its path"
        ) from error


def load_pretrained(path: Path, setup: Setup, like: Variables) -> Pretrained:
    """Takes each layer whose arrays all have the names and shapes of this run's."""
    classes, trained_on = setup.data.dataset.classes, []
    tensors, header = read_tensors(path)
    if header:
        description, variables = parse_model(path, tensors, header)
        if leaked := description.trained_among(
            setup.data.splits["val"] + setup.data.splits["test"]
        ):
            raise InputError(
                f"{path}: was trained on {len(leaked)} of this run's held-out images, such as "
                f"{leaked[0].name}; set data.splits to a split that keeps them in training"
            )
        architecture, trained_on = description.architecture, description.trained_on
        anchors, same_classes = description.anchor_array, description.classes == classes
    elif is_resnet(tensors):
        if not (setup.architecture and setup.architecture.stem == "resnet"):
            raise InputError(f"{path}: holds a ResNet; use it with --config fast_imagenet")
        architecture, variables = Architecture(channels=3), from_resnet(path, tensors)
        anchors, same_classes = None, False
    else:
        architecture, count, given, variables = from_yolov5(path, tensors)
        anchors, same_classes = given.astype(np.float32), count == len(classes)
    found = flatten_dict(variables, sep="/")
    ours = setup.architecture
    if architecture and ours and architecture.channels != ours.channels and _STEM in found:
        found[_STEM] = _recoloured(found[_STEM], architecture.channels, ours.channels)

    there, here = _by_layer(found), _by_layer(flatten_dict(like, sep="/"))
    head = {layer for layer in here if ours and layer.startswith("head")}
    fitting = {layer for layer in here if _shapes(here[layer]) == _shapes(there.get(layer, {}))}
    # Below half, a wrong config is likelier than a wish for mostly random weights.
    sizes = [count_parameters(layers) for layers in ([there[k] for k in fitting], there, here)]
    if 2 * sizes[0] < min(sizes[1:]):
        raise InputError(
            f"{path}: holds another network, which fits only {sizes[0] / sizes[2]:.0%} of this "
            "one's weights; use the config that it was trained with"
        )
    loaded = fitting if same_classes else fitting - head
    arrays = {name: array for layer in loaded for name, array in there[layer].items()}

    fresh = here.keys() - loaded - (set() if same_classes else head)
    share = count_parameters(arrays) / sizes[2]
    say(f"Starting from {path}: loaded {len(loaded)} of {len(here)} layers, {share:.1%} by size")
    if head and not same_classes:
        say("  The head starts from random weights, since the classes differ")
    elif not same_classes:
        say("  The classes differ, but your module's head is loaded too if its shape fits")
    elif not header:
        say(f"  The file names no classes, so its head is taken to mean {', '.join(classes)}")
    if fresh:
        say(f"  Random, since the file has no layer like them: {_blocks(fresh, set(here))}")
    if unused := there.keys() - here.keys():
        say(f"  Not used from the file: {_blocks(unused, set(there))}")
    keeps_head = head <= loaded if head else not fresh
    return Pretrained(arrays, anchors if keeps_head else None, trained_on)


def _recoloured(kernel: np.ndarray, before: int, after: int) -> np.ndarray:
    """A stem for another number of channels, with the same response to grey images."""
    grey = kernel.reshape(*kernel.shape[:2], -1, before, kernel.shape[-1]).sum(3, keepdims=True)
    return np.repeat(grey / after, after, 3).reshape(*kernel.shape[:2], -1, kernel.shape[-1])


def _by_layer(arrays: Tensors) -> dict[str, Tensors]:
    """A batch norm counts with its convolution, since its statistics suit no other kernel."""
    layers: dict[str, Tensors] = defaultdict(dict)
    for name, array in arrays.items():
        layers["/".join(name.split("/")[1:-1]).removesuffix("/norm")][name] = array
    return dict(layers)


def _shapes(arrays: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def _blocks(chosen: set[str], layers: set[str]) -> str:
    """Names `chosen` briefly: a block whose layers are all chosen stands for them."""

    def outermost(layer: str) -> str:
        parts = layer.split("/")
        for block in ("/".join(parts[:end]) for end in range(1, len(parts))):
            if not any(f"{other}/".startswith(f"{block}/") for other in layers - chosen):
                return block
        return layer

    return ", ".join(sorted(set(map(outermost, chosen))))
