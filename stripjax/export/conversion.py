"""JAX functions as lean ONNX graphs of standard operators."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import onnx
import onnxruntime
from jax2onnx import to_onnx

from stripjax.ops.forms import textbook

OPSET = 21  # as in graph.onnxtxt


def convert(function: Callable[..., Any], inputs: Sequence[Any]) -> onnx.ModelProto:
    """`inputs` are `ShapeDtypeStruct`s, or float32 shapes with names for sides that vary."""
    with textbook(True), jax.numpy_rank_promotion("allow"):
        model: Any = to_onnx(function, inputs, opset=OPSET)
    del model.graph.value_info[:]  # some of the converter's notes on shapes are wrong
    # The basic level folds weights and batch norms and cancels transposes, and is portable.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    with TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "lean.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
