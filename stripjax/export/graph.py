"""Assembling the whole exported graph around the parts that come from JAX."""

import json
from pathlib import Path
from string import Template

import numpy as np
import onnx
import onnx.inliner

from stripjax import __version__
from stripjax.data.images import FILL, MAX_PIXELS
from stripjax.export.conversion import convert
from stripjax.inference.description import HEADER, Description
from stripjax.ops.nms import vote


def assemble(description: Description, network: onnx.ModelProto) -> onnx.ModelProto:
    """`network` takes a batch of one canvas to its candidates."""
    text = Template(Path(__file__).with_name("graph.onnxtxt").read_text()).substitute(
        depth="uint16" if description.preprocessing.window else "uint8",
        classes=len(description.classes),
    )
    model = onnx.parser.parse_model(text)
    for name, value in _constants(description).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    count = network.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    _insert(model.graph, "Candidates", network)
    _insert(model.graph, "Vote", _voting(count, description.votes))
    model = onnx.inliner.inline_local_functions(model)
    del model.opset_import[1:]
    model.producer_name, model.producer_version = "stripjax", __version__
    metadata = {
        HEADER: description.header(),
        "classes": json.dumps(description.classes),
        "thresholds": json.dumps(description.thresholds),
    }
    onnx.helper.set_model_props(model, metadata)
    onnx.checker.check_model(model)
    return model


def _constants(description: Description) -> dict[str, object]:
    how, tiling = description.preprocessing, description.preprocessing.tiling
    black, white = how.window or (0, 255)
    return {
        "THRESHOLDS": np.array(description.thresholds, np.float32),
        "LARGEST": tiling.largest_whole if tiling else (MAX_PIXELS, MAX_PIXELS),
        "LEAST_EXTENT": how.least_extent,
        "SIZE": (how.height, how.width),
        "CANVAS": how.canvas_shape,
        "FILL": np.uint8(FILL),
        "HAS_WINDOW": bool(how.window),
        "BLACK": float(black),
        "GAIN": 255 / (white - black),
        "TAKES_GREY": how.channels == 1,
        "LIMIT": [description.max_detections],
        "MAX_IOU": np.float32(description.nms_iou),
    }


def _voting(count: int, votes: int) -> onnx.ModelProto:
    return convert(
        lambda boxes, scores, box, score: (
            vote(boxes, scores, box, score, votes) if votes else (box, score)
        ),
        [(1, count, 4), ("kept", count), ("kept", 4), ("kept",)],
    )


def _insert(graph: onnx.GraphProto, name: str, part: onnx.ModelProto) -> None:
    """Puts the nodes of `part` in the place of the call of that name."""
    inner, nodes = onnx.compose.add_prefix(part, f"{name}/").graph, list(graph.node)
    place = next(i for i, node in enumerate(nodes) if node.op_type == name)
    before = zip(nodes[place].input, (each.name for each in inner.input), strict=True)
    after = zip((each.name for each in inner.output), nodes[place].output, strict=True)
    nodes[place : place + 1] = [
        *(onnx.helper.make_node("Identity", [a], [b]) for a, b in before),
        *inner.node,
        *(onnx.helper.make_node("Identity", [a], [b]) for a, b in after),
    ]
    del graph.node[:]
    graph.node.extend(nodes)
    graph.initializer.extend(inner.initializer)
