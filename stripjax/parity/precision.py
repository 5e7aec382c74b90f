"""Making both libraries compute in the same number format."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
import torch

from stripjax.errors import InputError
from stripjax.parity import tf32

NAMES = ("float64", "float32", "tf32", "bfloat16")


def torch_device() -> str:
    return "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


@dataclasses.dataclass(frozen=True)
class Precision:
    name: str

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise InputError(f"precision: {self.name!r} is not one of {', '.join(NAMES)}")

    @property
    def stored(self) -> str:
        """The dtype of weights."""
        return "float64" if self.name == "float64" else "float32"

    @property
    def computed(self) -> str:
        """The dtype of activations."""
        return "float32" if self.name == "tf32" else self.name

    @contextmanager
    def active(self) -> Iterator[None]:
        """On a GPU, both libraries use TF32 for float32 unless told not to."""
        reduced = self.name == "tf32"
        with ExitStack() as stack:
            stack.enter_context(jax.enable_x64(self.name == "float64"))
            on_gpu = reduced and jax.default_backend() == "gpu"
            stack.enter_context(
                jax.default_matmul_precision("tensorfloat32" if on_gpu else "highest")
            )
            backends: Any = torch.backends
            for backend in (backends.cudnn.conv, backends.cuda.matmul):
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "tf32" if reduced else "ieee"
            if reduced and torch_device() == "cpu":
                stack.enter_context(tf32.EmulatedInTorch())
            yield

    def jit(self, function: Callable[..., Any]) -> Any:
        emulated = self.name == "tf32" and jax.default_backend() == "cpu"
        return jax.jit(tf32.emulated_in_jax(function) if emulated else function)

    def autocast(self) -> Any:
        """For PyTorch's forward pass."""
        reduced = self.name == "bfloat16"
        return torch.autocast(torch_device(), torch.bfloat16) if reduced else nullcontext()

    def arrays(self, tree: Any) -> Any:
        """Casts floats to the `stored` dtype. Counters widen too: JAX divides int32 in float32."""

        def cast(array: Any) -> np.ndarray:
            array = np.asarray(array)
            if array.dtype == np.int32 and self.name == "float64":
                return array.astype(np.int64)
            return array if array.dtype.kind in "iub" else array.astype(self.stored)

        return jax.tree.map(cast, tree)

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.tensor(self.arrays(array), device=torch_device())
