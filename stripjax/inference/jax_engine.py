"""Running a model's canvases in JAX."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from stripjax.inference.description import Description
from stripjax.inference.flips import merged, mirrored
from stripjax.models.head import decode
from stripjax.models.network import Variables, network_input
from stripjax.ops.collectives import BATCH_AXIS
from stripjax.ops.nms import Kept, nms
from stripjax.runtime import on_cpu, out_of_memory


def candidates(
    model: nn.Module,
    variables: Variables,
    anchors: Any,
    canvases: Array,
    precision: str,
    flips: bool = False,
) -> tuple[Array, Array]:
    """The (B, N, 4) boxes and (B, N, classes) scores that NMS chooses from."""
    images = network_input(mirrored(canvases) if flips else canvases, precision)
    levels: Any = model.apply(variables, images, train=False)
    boxes, scores = decode(levels, anchors)
    if flips:
        return merged(boxes, scores, levels, (images.shape[2], images.shape[1]))
    return boxes, scores


class JaxEngine:
    """One jitted program from canvases to kept boxes, with each batch shared among `devices`."""

    def __init__(
        self,
        model: nn.Module,
        description: Description,
        variables: Variables,
        precision: str,
        devices: Sequence[Any],
        flips: bool = False,
    ) -> None:
        self.lanes, self.batch_size = len(devices), 4 if on_cpu() else 32
        self._description = description
        mesh = Mesh(np.array(devices), (BATCH_AXIS,))
        whole, divided = PartitionSpec(), PartitionSpec(BATCH_AXIS)
        self._whole = NamedSharding(mesh, whole)
        self._variables = jax.device_put(variables, self._whole)
        self._anchors = jax.device_put(description.anchor_array, self._whole)

        def detect(variables: Variables, anchors: Array, canvases: Array, least: Array) -> Kept:
            boxes, scores = candidates(model, variables, anchors, canvases, precision, flips)
            return nms(boxes, scores, least, *description.suppression)

        specs = (whole, whole, divided, whole)
        self._detect = jax.jit(
            jax.shard_map(detect, mesh=mesh, in_specs=specs, out_specs=divided, check_vma=False),
            in_shardings=tuple(NamedSharding(mesh, spec) for spec in specs),
        )

    def with_variables(self, variables: Variables) -> "JaxEngine":
        """An engine with other weights, sharing this one's compiled programs."""
        other = copy.copy(self)
        other._variables = jax.device_put(variables, self._whole)
        return other

    def compile(self, size: int) -> None:
        canvases = np.empty((size, *self._description.preprocessing.canvas_shape), np.uint8)
        thresholds = np.array(self._description.thresholds, np.float32)
        self._detect.lower(self._variables, self._anchors, canvases, thresholds).compile()

    def start(
        self, canvases: list[np.ndarray], thresholds: np.ndarray, size: int
    ) -> Callable[[], list[Any]]:
        # Two batch sizes, so that there are only ever two programs to compile.
        size = self.lanes if size == 1 else size
        padded = np.stack(canvases + canvases[-1:] * (size - len(canvases)))
        with _explained(size // self.lanes):
            kept = self._detect(self._variables, self._anchors, padded, thresholds)

        def finish() -> list[Any]:
            with _explained(size // self.lanes):
                return list(zip(*jax.device_get(kept), strict=True))[: len(canvases)]

        return finish


@contextmanager
def _explained(batch_size: int) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if not out_of_memory(error):
            raise
        raise MemoryError(
            "out of device memory; check that no other program holds it, or in Python lower "
            f"the detector's batch_size from {batch_size}"
        ) from error
