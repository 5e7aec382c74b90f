"""The Detector: images in, boxes out."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from stripjax import boxes as geometry
from stripjax.data.images import Embedded, Window, decoders
from stripjax.errors import InputError
from stripjax.inference import inputs
from stripjax.inference.description import Description, Threshold, is_onnx, model_path
from stripjax.inference.detections import Detections
from stripjax.inference.inputs import Image, Prepared
from stripjax.inference.seams import WEAKEST_PIECE, join

if TYPE_CHECKING:
    import flax.linen as nn

_Ready = Prepared | InputError


class Engine(Protocol):
    """Finds boxes on canvases."""

    lanes: int  # the devices or cores that share a batch
    batch_size: int  # what suits each of them

    def compile(self, size: int) -> None: ...

    def start(
        self, canvases: list[np.ndarray], thresholds: np.ndarray, size: int
    ) -> Callable[[], list[Any]]:
        """Begins on up to `size`. The result waits for each one's boxes, scores and labels."""


class Detector:
    """A trained model with its preprocessing. Several threads may call one at once.

    >>> detector = Detector.load("runs/demo")  # doctest: +SKIP
    >>> found = detector("strip.jpg")  # doctest: +SKIP
    >>> found.boxes, found.scores, found.labels  # doctest: +SKIP
    """

    def __init__(self, description: Description, engine: Engine) -> None:
        self.description, self._engine = description, engine
        self.batch_size = engine.batch_size  # images or tiles, for each device

    @classmethod
    def load(
        cls,
        path: str | Path,
        model: "nn.Module | None" = None,
        precision: str = "auto",
        devices: Sequence[Any] | str | None = None,
        flips: bool = False,
        window: Window | None = None,
        tile: int | None = None,
    ) -> "Detector":
        """Opens a workdir, a `model.safetensors` or an `.onnx` file, which needs no JAX.

        Args:
            path: the workdir or the file.
            model: your own Flax module, if you trained one. The file holds only its weights.
            precision: "float32", "bfloat16", or "auto" for float32 only on a CPU.
            devices: to share each batch among: "all", or some of `jax.local_devices()`. By default
                the first.
            flips: merge what is found in the four mirror images, for four times the work.
            window: the values of a 16-bit image that mean black and white; by default the model's.
            tile: a tile's longer side in the image's pixels, or 0 never to tile; by default the
                model's.
        """
        path = model_path(path)
        if is_onnx(path) and path.is_file():
            if flips or precision == "bfloat16":
                wish = "flips" if flips else precision
                raise InputError(f"{path}: runs as it was exported; {wish} needs the JAX model")
            from stripjax.inference.onnx_engine import OnnxEngine

            engine = OnnxEngine(path.read_bytes(), path)
            return cls(engine.description.with_window(window).with_tile(tile), engine)

        import jax

        from stripjax.inference.jax_engine import JaxEngine
        from stripjax.inference.model_file import open_model
        from stripjax.runtime import configure

        configure()
        model, description, variables = open_model(path, model)
        description = description.with_window(window).with_tile(tile)
        devices = jax.local_devices() if devices == "all" else devices or jax.local_devices()[:1]
        return cls(description, JaxEngine(model, description, variables, precision, devices, flips))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.description.classes

    @property
    def thresholds(self) -> dict[str, float]:
        """For each class, the score that a detection must exceed by default."""
        return self.description.thresholds_by_class

    def __call__(self, images: Image | Iterable[Image], threshold: Threshold = None) -> Any:
        """One image's `Detections`; or a list, for a list, folder, pattern or (B, H, W, C) array.

        Args:
            images: paths, or uint8 or uint16 arrays of any size: (H, W), (H, W, 1), RGB or RGBA.
            threshold: the score to exceed, or a mapping from some classes to theirs; by default
                the model's own.
        """
        found = list(self.stream(images, threshold))
        return found[0] if _is_one(images) and not inputs.is_search(images) else found

    def stream(
        self, images: Image | Iterable[Image], threshold: Threshold = None
    ) -> Iterator[Detections]:
        """Yields each image's detections in turn, decoding the next ones meanwhile."""
        for outcome in self.attempt(images, threshold):
            if isinstance(outcome, InputError):
                raise outcome
            yield outcome

    def attempt(
        self, images: Image | Iterable[Image], threshold: Threshold = None
    ) -> Iterator[Detections | InputError]:
        """As `stream`, but yields the error of an image that cannot be read, and goes on."""
        thresholds = np.array(self.description.with_threshold(threshold).thresholds, np.float32)
        size, listed = self.batch_size * self._engine.lanes, _listed(images)
        first = list(itertools.islice(listed, 2))
        if len(first) == 1:
            only = self._try(first[0])
            return self._run([only], thresholds, size if _count(only) > 1 else 1)
        return self._run(self._ahead(itertools.chain(first, listed), size), thresholds, size)

    def compile(self) -> None:
        """Compiles the program for lists and tiles now, and not at the first of them."""
        self._engine.compile(self.batch_size * self._engine.lanes)

    def prepare(self, images: Iterable[Image]) -> list[Prepared]:
        """Decodes and resizes images ahead of time, for detecting in them more than once."""
        how = itertools.repeat(self.description.preprocessing)
        with decoders() as pool:
            return list(pool.map(inputs.prepare, _listed(images), how))

    def _try(self, image: Image) -> _Ready:
        try:
            return inputs.prepare(image, self.description.preprocessing)
        except InputError as error:
            return error

    def _ahead(self, images: Iterable[Image], size: int) -> Iterator[_Ready]:
        """Prepares about two batches' worth in threads, going by the tiles of the last image."""
        coming: deque[Future[_Ready]] = deque()
        depth = 1
        with decoders() as pool:
            for image in images:
                coming.append(pool.submit(self._try, image))
                while len(coming) > depth:
                    yield (ready := coming.popleft().result())
                    depth = max(2, 2 * size // max(1, _count(ready)))
            while coming:
                yield coming.popleft().result()

    def _run(
        self, images: Iterable[_Ready], thresholds: np.ndarray, size: int
    ) -> Iterator[Detections | InputError]:
        """Keeps one batch in flight, and gives up each image once all its canvases are back."""
        waiting: deque[_Ready] = deque()
        results: deque[Any] = deque()
        finish: Callable[[], list[Any]] = list
        for arrivals, canvases in itertools.chain(_batches(images, size), [([], [])]):
            waiting += arrivals
            share = WEAKEST_PIECE if any(_count(image) > 1 for image in waiting) else 1
            started = self._engine.start(canvases, thresholds * share, size) if canvases else list
            results += finish()
            finish = started
            while waiting and _count(waiting[0]) <= len(results):
                image = waiting.popleft()
                kept = [results.popleft() for _ in range(_count(image))]
                yield (
                    image
                    if isinstance(image, InputError)
                    else self._collect(image, kept, thresholds)
                )

    def _collect(self, image: Prepared, kept: list[Any], thresholds: np.ndarray) -> Detections:
        how, parts = image.preprocessing, []
        for (x1, y1, x2, y2), (boxes, scores, labels) in zip(
            image.tiles.tolist(), kept, strict=True
        ):
            if count := np.count_nonzero(scores):  # an engine may fill its slots with zeros
                boxes = how.to_image(boxes[:count], (y2 - y1, x2 - x1)) + (x1, y1) * 2
            rows = np.flatnonzero(geometry.area(boxes[:count]) > 0)
            columns = (
                boxes[rows].astype(float),
                scores[rows].astype(float),
                labels[rows].astype(int),
            )
            parts.append(Detections(*columns, self.classes, image.path))
        found = parts[0]
        if how.tiling and len(parts) > 1:
            found = join(parts, image.tiles, how.tiling.width / how.width)
        return found.above(thresholds)


def _is_one(images: Any) -> bool:
    single = isinstance(images, str | os.PathLike | Embedded | Prepared)
    return single or getattr(images, "ndim", 4) < 4


def _listed(images: Any) -> Iterator[Image]:
    return inputs.expanded([images] if _is_one(images) else images)


def _count(image: _Ready) -> int:
    return len(image.tiles) if isinstance(image, Prepared) else 0


def _batches(images: Iterable[_Ready], size: int) -> Iterator[tuple[list[_Ready], list[Any]]]:
    """Fills batches with one image's canvases after another's. Each names the images it begins."""
    arrivals, canvases = list[_Ready](), list[np.ndarray]()
    for image in images:
        arrivals.append(image)
        for canvas in image.canvases() if isinstance(image, Prepared) else ():
            canvases.append(canvas)
            if len(canvases) == size:
                yield arrivals, canvases
                arrivals, canvases = [], []
        if len(arrivals) > size:  # after a run of unreadable ones
            yield arrivals, canvases
            arrivals, canvases = [], []
    yield arrivals, canvases
