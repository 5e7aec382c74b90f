"""An ImageNet ResNet's state dict, in timm's and torchvision's names, as our backbone's weights."""

from pathlib import Path

import numpy as np

from stripjax.errors import InputError
from stripjax.inference.tensor_files import Tensors
from stripjax.models.network import Variables
from stripjax.models.state_dict import from_state_dict
from stripjax.ops.norm import EPSILON

# Batch norm ignores a kernel's scale, but Muon's steps have one size. At one scale, all the layers
# change at one pace.
KERNEL_RMS = 0.2
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
_THEIR_EPSILON = 1e-5
_PARTS = {
    "first": ("conv1", "bn1"),
    "second": ("conv2", "bn2"),
    "shortcut": ("downsample.0", "downsample.1"),
}


def is_resnet(state: Tensors) -> bool:
    return "layer1.0.conv1.weight" in state


def from_resnet(path: Path, state: Tensors) -> Variables:
    """The layers down to stride 16. They give the original's features, from images in 0..1.

    Only near the edges do they differ: the original pads its input with the mean colour.
    """
    if "layer1.0.conv3.weight" in state or np.shape(state.get("conv1.weight", ()))[1:] != (3, 7, 7):
        raise InputError(f"{path}: this kind of ResNet does not fit; give a ResNet-18 or 34")
    layers = {"stem": ("conv1", "bn1")}
    for stage, block, *_ in (key.split(".") for key in state if key.endswith(".conv1.weight")):
        for part, names in _PARTS.items():
            conv, norm = (f"{stage}.{block}.{name}" for name in names)
            if stage != "layer4" and f"{conv}.weight" in state:
                layers[f"stage{int(stage[-1]) + 1}.block{block}.{part}"] = conv, norm
    try:
        arrays = {
            f"backbone.{name}.{leaf}": array.astype(np.float32)
            for name, theirs in layers.items()
            for leaf, array in _rescaled(state, *theirs).items()
        }
    except KeyError as error:
        raise InputError(f"{path}: not a whole ResNet; it has no {error}") from error
    return from_state_dict(arrays)


def _rescaled(state: Tensors, conv: str, norm: str) -> Tensors:
    """A convolution and its batch norm with the same output, and the kernel at `KERNEL_RMS`."""
    kernel, mean = state[f"{conv}.weight"].astype(float), state[f"{norm}.running_mean"]
    if conv == "conv1":
        kernel = kernel / _DEVIATION
        mean = mean + (kernel * _MEAN).sum((1, 2, 3))
    gain = KERNEL_RMS / kernel.std()
    variance = gain**2 * (state[f"{norm}.running_var"] + _THEIR_EPSILON) - EPSILON
    return {
        "weight": gain * kernel,
        "norm.weight": state[f"{norm}.weight"],
        "norm.bias": state[f"{norm}.bias"],
        "norm.running_mean": gain * mean,
        "norm.running_var": np.maximum(variance, 0),
    }
