"""Running an exported model's canvases in ONNX Runtime, without JAX."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from stripjax.errors import InputError
from stripjax.inference.description import HEADER, Description


def open_session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxEngine:
    """All cores share a lone canvas. In a batch each core takes its own, which wastes less."""

    batch_size = 4

    def __init__(self, model: bytes, path: Path) -> None:
        self.lanes, self._model = os.process_cpu_count() or 1, model
        try:
            self._narrow = open_session(self._model, 1)
        except Exception as error:  # ONNX Runtime's errors have no other common base
            raise InputError(f"{path}: not an ONNX file, or a damaged one ({error})") from error
        header = self._narrow.get_modelmeta().custom_metadata_map.get(HEADER)
        if not header:
            raise InputError(f"{path}: not a stripjax model; stripjax export writes one")
        self.description = Description.from_header(path, header)
        self._depth = np.uint16 if self.description.preprocessing.window else np.uint8
        self._pool = ThreadPoolExecutor(self.lanes)

    @functools.cached_property
    def _wide(self) -> onnxruntime.InferenceSession:
        return open_session(self._model, self.lanes)

    def compile(self, size: int) -> None:
        """The session for batches is ready from the start."""

    def start(
        self, canvases: list[np.ndarray], thresholds: np.ndarray, size: int
    ) -> Callable[[], list[Any]]:
        def run(session: onnxruntime.InferenceSession, canvas: np.ndarray) -> Any:
            image = canvas.astype(self._depth, copy=False)
            feed = {"image": image, "is_canvas": np.array(True), "thresholds": thresholds}
            return session.run(None, feed)

        if size == 1:
            return lambda: [run(self._wide, canvases[0])]
        return functools.partial(
            list, self._pool.map(functools.partial(run, self._narrow), canvases)
        )
