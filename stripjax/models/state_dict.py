"""Flax variables under PyTorch's names and layouts, and back. Only NumPy arrays are involved."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

_PARAMETERS = {"kernel": "weight", "scale": "weight", "embedding": "weight"}
_STATISTICS = {"mean": "running_mean", "var": "running_var"}


def torch_key(path: tuple[str, ...]) -> str:
    """("params", "neck", "up4", "kernel") is "neck.up4.weight"."""
    collection, *layer, leaf = path
    renamed = _STATISTICS if collection == "batch_stats" else _PARAMETERS
    return ".".join([*layer, renamed.get(leaf, leaf)])


def torch_layout(path: tuple[str, ...], array: Any) -> np.ndarray:
    """Takes a kernel from (..., in, out) to (out, in, ...), and leaves other arrays alone."""
    array = np.asarray(array)
    is_kernel = path[-1] == "kernel" and array.ndim > 1
    return np.moveaxis(array, (-1, -2), (0, 1)) if is_kernel else array


def to_state_dict(variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    flat = flatten_dict(variables)
    return {torch_key(path): torch_layout(path, array) for path, array in flat.items()}


def from_state_dict(state: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse, for convolutions, dense layers and normalisations."""
    statistics = {theirs: ours for ours, theirs in _STATISTICS.items()}
    flat = {}
    for key, tensor in state.items():
        *layer, leaf = key.split(".")
        array = np.asarray(tensor)
        if leaf in statistics:
            flat["batch_stats", *layer, statistics[leaf]] = array
        elif leaf == "weight" and array.ndim > 1:
            flat["params", *layer, "kernel"] = np.moveaxis(array, (0, 1), (-1, -2))
        elif leaf != "num_batches_tracked":
            flat["params", *layer, "scale" if leaf == "weight" else leaf] = array
    return unflatten_dict(flat)
