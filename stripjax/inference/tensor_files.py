"""Named arrays and a header, in a safetensors file or in one of PyTorch's. No code is unpickled."""

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from stripjax.errors import InputError
from stripjax.files import write_whole
from stripjax.inference.description import HEADER, is_onnx

_TENSORS = "state_dict"
_ZIP = b"PK\x03\x04"  # how `torch.save` begins a file

Tensors = dict[str, np.ndarray]


def read_tensors(path: Path) -> tuple[Tensors, str | None]:
    """The file's arrays, and its header if it has one."""
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    if is_onnx(path):
        raise InputError(
            f"{path}: an ONNX file only runs; give the model that it was exported from"
        )
    with path.open("rb") as file:
        if file.read(len(_ZIP)) == _ZIP:
            return _read_torch(path)
    try:
        with safe_open(path, "numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            header = (file.metadata() or {}).get(HEADER)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: not a safetensors file, or a damaged one ({error})") from error
    return tensors, header


def _read_torch(path: Path) -> tuple[Tensors, str | None]:
    import torch

    try:
        with path.open("rb") as file:  # given a path, torch would go by its suffix
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: holds pickled objects, which could run code; "
            "save its state_dict() alone, as docs/pytorch.md shows"
        ) from error
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path}: not a PyTorch file, or a damaged one") from error
    state = content.get(_TENSORS, content) if isinstance(content, Mapping) else None
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise InputError(f"{path}: not a state dict, which maps names to tensors")
    return {str(k): t.detach().float().numpy() for k, t in state.items()}, content.get(HEADER)


def write_safetensors(path: Path, arrays: Mapping[str, Any], header: str) -> None:
    tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
    write_whole(path, save(tensors, {HEADER: header}))


def write_state_dict(path: Path, state: Mapping[str, Any], header: str) -> None:
    """Writes PyTorch tensors with `torch.save`, or as safetensors if `path` says so."""
    import torch

    state = {k: t.cpu().float() if t.is_floating_point() else t.cpu() for k, t in state.items()}
    if path.suffix == ".safetensors":
        write_safetensors(path, {name: tensor.numpy() for name, tensor in state.items()}, header)
    else:
        content = io.BytesIO()
        torch.save({HEADER: header, _TENSORS: state}, content)
        write_whole(path, content.getvalue())
