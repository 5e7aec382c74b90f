"""Eight-bit convolutions, calibrated on a model's own images."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from stripjax import boxes as geometry
from stripjax.data.dataset import Sample
from stripjax.inference.inputs import prepare
from stripjax.inference.preprocessing import Preprocessing

_IMAGES = 200


def calibration_canvases(samples: Sequence[Sample], how: Preprocessing) -> Iterator[np.ndarray]:
    """Of some evenly spread images, the tile that shows most of their defects."""
    for sample in samples[:: -(-len(samples) // _IMAGES)]:
        image = prepare(sample.path, how)
        boxes = np.tile(sample.boxes, (len(image.tiles), 1, 1))
        best = int(geometry.share_inside(boxes, image.tiles[:, None]).sum(1).argmax())
        yield next(itertools.islice(image.canvases(), best, None))


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, name: str, canvases: Iterator[np.ndarray]) -> None:
        self._feeds = ({name: canvas[None]} for canvas in canvases)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def quantised(network: onnx.ModelProto, canvases: Iterator[np.ndarray]) -> onnx.ModelProto:
    """The first convolution and the heads' stay in float32: they are cheap, and need the range."""
    convolutions = [node for node in network.graph.node if node.op_type == "Conv"]
    logging.disable(logging.WARNING)  # advice to fold batch norms, which is done
    try:
        with TemporaryDirectory() as scratch:
            before, after = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
            onnx.save(network, before)
            quantization.quantize_static(
                before,
                after,
                _Reader(network.graph.input[0].name, canvases),
                op_types_to_quantize=["Conv"],
                nodes_to_exclude=[convolutions[0].name, *_last_convolutions(network.graph)],
                per_channel=True,
                reduce_range=True,  # or sums would saturate on processors without VNNI
                activation_type=quantization.QuantType.QUInt8,
            )
            return onnx.load(after)
    finally:
        logging.disable(logging.NOTSET)


def _last_convolutions(graph: onnx.GraphProto) -> Iterator[str]:
    """Those that reach an output through no other."""
    wanted = {output.name for output in graph.output}
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            if node.op_type == "Conv":
                yield node.name
            else:
                wanted.update(node.input)
