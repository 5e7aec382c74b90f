"""From a model file to a checked ONNX file."""

from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from stripjax.errors import ExportError, InputError
from stripjax.export.check import TOLERANCES, differences
from stripjax.export.conversion import convert
from stripjax.export.graph import assemble
from stripjax.files import check_destination, write_whole
from stripjax.inference.description import is_onnx, model_path
from stripjax.inference.jax_engine import candidates
from stripjax.inference.model_file import open_model
from stripjax.runtime import configure


def export_onnx(
    source: str | Path, out: str | Path, model: nn.Module | None = None
) -> dict[str, Any]:
    """Writes a workdir's or a file's model as ONNX, and returns how far it is from the JAX model.

    Args:
        source: the workdir or the model file.
        out: the file to write, whose name ends in `.onnx`.
        model: your own Flax module, if you trained one.

    Raises:
        ExportError: the graph does not agree with the JAX model. Nothing is written.
    """
    source, out = model_path(source), Path(out)
    if not is_onnx(out):
        raise InputError(f"{out}: the name must end in .onnx, by which stripjax knows the format")
    configure()
    model, description, variables = open_model(source, model)
    check_destination(out, source)
    find = partial(candidates, model, precision="float32")
    operands = variables, description.anchor_array
    canvases = jax.ShapeDtypeStruct((1, *description.preprocessing.canvas_shape), np.uint8)
    graph = assemble(description, convert(partial(find, *operands), [canvases]))
    with jax.default_matmul_precision("highest"):
        gaps = differences(graph, description, partial(jax.jit(find), *operands))
    if beyond := [f"{gap:.3g} in {k}" for k, gap in gaps.items() if not gap <= TOLERANCES[k]]:
        raise ExportError(
            f"{source}: its graph differs from it by {' and '.join(beyond)}; nothing is written"
        )
    write_whole(out, graph.SerializeToString())
    return {"differences": gaps}
