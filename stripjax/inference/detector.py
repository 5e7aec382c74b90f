"""The Detector: images in, boxes out."""

import copy
import dataclasses
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, overload

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from stripjax import boxes as geometry
from stripjax.data.images import Embedded, Window
from stripjax.data.images import decode as decode_image
from stripjax.errors import InputError
from stripjax.inference.detections import Detections
from stripjax.inference.flips import merged, mirrored
from stripjax.inference.model_file import Description, model_path, read_model
from stripjax.inference.preprocessing import Preprocessing
from stripjax.models.head import decode
from stripjax.models.network import Network, Variables, network_input
from stripjax.ops.collectives import BATCH_AXIS
from stripjax.ops.nms import Kept, nms
from stripjax.runtime import configure, on_cpu, out_of_memory

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    """An image that is ready for any network with this `preprocessing`."""

    canvas: np.ndarray
    shape: Shape  # the image's own
    preprocessing: Preprocessing


_File = str | os.PathLike | Embedded
Image = str | os.PathLike[str] | Embedded | np.ndarray | Prepared


class Detector:
    """A trained model with its preprocessing.

    >>> detector = Detector.load("runs/demo")  # doctest: +SKIP
    >>> found = detector("strip.jpg")  # doctest: +SKIP
    >>> found.boxes, found.scores, found.labels  # doctest: +SKIP
    """

    def __init__(
        self,
        model: nn.Module,
        description: Description,
        variables: Variables,
        precision: str,
        devices: Sequence[Any],
        flips: bool = False,
    ) -> None:
        self.description = description
        self.batch_size = 4 if on_cpu() else 32  # for each device
        mesh = Mesh(np.array(devices), (BATCH_AXIS,))
        whole, divided = PartitionSpec(), PartitionSpec(BATCH_AXIS)
        self._whole = NamedSharding(mesh, whole)
        self._variables = jax.device_put(variables, self._whole)
        self._anchors = jax.device_put(description.anchor_array, self._whole)

        def detect(
            variables: Variables, anchors: jax.Array, canvases: jax.Array, threshold: jax.Array
        ) -> Kept:
            images = network_input(mirrored(canvases) if flips else canvases, precision)
            levels: Any = model.apply(variables, images, train=False)
            boxes, scores = decode(levels, anchors)
            if flips:
                boxes, scores = merged(boxes, scores, levels, (images.shape[2], images.shape[1]))
            return nms(boxes, scores, threshold, *description.suppression)

        specs = (whole, whole, divided, whole)
        self._detect = jax.jit(
            jax.shard_map(detect, mesh=mesh, in_specs=specs, out_specs=divided, check_vma=False),
            in_shardings=tuple(NamedSharding(mesh, spec) for spec in specs),
        )

    @classmethod
    def load(
        cls,
        path: str | Path,
        model: nn.Module | None = None,
        precision: str = "auto",
        devices: Sequence[Any] | None = None,
        flips: bool = False,
        window: Window | None = None,
    ) -> "Detector":
        """Opens a workdir or a `model.safetensors`.

        Args:
            path: the workdir or the file.
            model: your own Flax module, if you trained one. The file holds only its weights.
            precision: "float32", "bfloat16", or "auto" for float32 only on a CPU.
            devices: to share each batch among, from `jax.local_devices()`; by default the first.
            flips: merge what is found in the four mirror images, for four times the work.
            window: the values of a 16-bit image that mean black and white; by default the model's.
        """
        configure()
        path = model_path(path)
        description, variables = read_model(path)
        if model is None:
            if description.architecture is None:
                raise InputError(
                    f"{path}: holds the weights of your own module; "
                    "open it with Detector.load(path, model=module)"
                )
            model = Network(description.architecture, len(description.classes))
        devices = devices or jax.local_devices()[:1]
        return cls(model, description.with_window(window), variables, precision, devices, flips)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.description.classes

    def with_variables(self, variables: Variables) -> "Detector":
        """A detector with other weights, sharing this one's compiled programs."""
        other = copy.copy(self)
        other._variables = jax.device_put(variables, self._whole)
        return other

    @overload
    def __call__(
        self, images: str | Path | Prepared, threshold: float | None = None
    ) -> Detections: ...
    @overload
    def __call__(
        self, images: np.ndarray, threshold: float | None = None
    ) -> Detections | list[Detections]: ...
    @overload
    def __call__(
        self, images: list[Any] | tuple[Image, ...], threshold: float | None = None
    ) -> list[Detections]: ...
    def __call__(
        self, images: Image | Iterable[Image], threshold: float | None = None
    ) -> Detections | list[Detections]:
        """Detects in one image, or in each of a list or a (B, H, W, C) array.

        Args:
            images: paths, or uint8 or uint16 arrays of any size: (H, W), (H, W, 1), RGB or RGBA.
            threshold: the score to exceed; by default the model's own.
        """
        if isinstance(images, _File | Prepared) or getattr(images, "ndim", 4) < 4:
            return next(self.stream([images], threshold))  # type: ignore[list-item]
        return list(self.stream(list(images), threshold))

    def stream(
        self, images: Sequence[Image], threshold: float | None = None
    ) -> Iterator[Detections]:
        """Yields each image's detections in turn, decoding the next batch while one is computed."""
        threshold = self.description.threshold if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold: must be from 0 to 1, not {threshold}")
        try:
            yield from self._stream(images, threshold)
        except jax.errors.JaxRuntimeError as error:
            if not out_of_memory(error):
                raise
            raise MemoryError(
                "out of device memory; check that no other program holds it, or in Python lower "
                f"the detector's batch_size from {self.batch_size}"
            ) from error

    def compile(self) -> None:
        """Compiles the program for lists of images now, and not at the first of them."""
        shape = (
            self.batch_size * self._whole.num_devices,
            *self.description.preprocessing.canvas_shape,
        )
        canvases = np.empty(shape, np.uint8)
        self._detect.lower(self._variables, self._anchors, canvases, np.float32(0)).compile()

    def prepare(self, images: Iterable[Image]) -> list[Prepared]:
        """Decodes and resizes images ahead of time, for detecting in them more than once."""
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self._prepare, images))

    def _stream(self, images: Sequence[Image], threshold: float) -> Iterator[Detections]:
        # Two batch sizes, so that there are only ever two programs to compile.
        size = (1 if len(images) == 1 else self.batch_size) * self._whole.num_devices
        running: deque[tuple[Kept, list[Shape]]] = deque()
        for batch in self._batches(images, size):
            canvases = [image.canvas for image in batch]
            padded = np.stack(canvases + canvases[-1:] * (size - len(batch)))
            kept = self._detect(self._variables, self._anchors, padded, np.float32(threshold))
            running.append((kept, [image.shape for image in batch]))
            if len(running) > 1:
                yield from self._collect(*running.popleft())
        if running:
            yield from self._collect(*running.popleft())

    def _batches(self, images: Sequence[Image], size: int) -> Iterator[list[Prepared]]:
        if len(images) == 1:
            yield [self._prepare(images[0])]
            return
        with ThreadPoolExecutor() as pool:
            coming = pool.map(self._prepare, images[:size])
            for end in range(size, len(images) + size, size):
                ready, coming = list(coming), pool.map(self._prepare, images[end : end + size])
                yield ready

    def _prepare(self, image: Image) -> Prepared:
        preprocessing = self.description.preprocessing
        if isinstance(image, Prepared):
            if image.preprocessing != preprocessing:
                raise InputError("prepared image: is for a model of another size, colour or window")
            return image
        if isinstance(image, _File):
            pixels = decode_image(image if isinstance(image, Embedded) else Path(image))
            return Prepared(preprocessing.to_canvas(pixels, image), pixels.shape, preprocessing)
        pixels = _checked(image)
        return Prepared(preprocessing.to_canvas(pixels), pixels.shape, preprocessing)

    def _collect(self, kept: Kept, shapes: list[Shape]) -> Iterator[Detections]:
        all_boxes, all_scores, all_labels = jax.device_get(kept)
        for boxes, scores, labels, shape in zip(
            all_boxes, all_scores, all_labels, shapes, strict=False
        ):
            boxes = self.description.preprocessing.to_image(boxes, shape)
            found = Detections(boxes, scores.astype(float), labels.astype(int), self.classes)
            yield found.select((scores > 0) & (geometry.area(boxes) > 0))


def _checked(image: np.ndarray) -> np.ndarray:
    image = np.asarray(image)
    pixels = image[..., None] if image.ndim == 2 else image
    usable = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and pixels.size > 0
    if not usable or pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"image array: needs uint8 or uint16 of shape (H, W) or (H, W, 1, 3 or 4 channels), "
            f"not {image.dtype} of shape {image.shape}"
        )
    return pixels[..., :3]
