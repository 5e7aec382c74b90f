"""From a model file to a checked ONNX file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from stripjax.data.dataset import Dataset, Sample
from stripjax.errors import ExportError, InputError
from stripjax.evaluation.evaluate import run_on, validation_images
from stripjax.export.check import TOLERANCES, differences
from stripjax.export.conversion import convert
from stripjax.export.graph import assemble
from stripjax.export.int8 import calibration_canvases, quantised
from stripjax.files import check_destination, write_whole
from stripjax.inference.description import is_onnx, model_path
from stripjax.inference.detector import Detector
from stripjax.inference.jax_engine import candidates
from stripjax.inference.model_file import open_model
from stripjax.inference.onnx_engine import OnnxEngine
from stripjax.runtime import configure

MOST_INT8_LOSS = 0.03  # of mAP50


def export_onnx(
    source: str | Path,
    out: str | Path,
    model: nn.Module | None = None,
    int8: Dataset | None = None,
    splits: Path | None = None,
) -> dict[str, Any]:
    """Writes a workdir's or a file's model as ONNX, and returns how far it is from the JAX model.

    Args:
        source: the workdir or the model file.
        out: the file to write, whose name ends in `.onnx`.
        model: your own Flax module, if you trained one.
        int8: labelled images on which to calibrate eight-bit convolutions, and measure their loss.
        splits: the folder that lists their validation split, if it is not beside the model.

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
    try:
        network = convert(partial(find, *operands), [canvases])
    except Exception as error:  # of any kind, from a module of the user's
        raise ExportError(f"{source}: jax2onnx cannot convert its network: {error}") from error
    graph = assemble(description, network)
    with jax.default_matmul_precision("highest"):
        gaps = differences(graph, description, partial(jax.jit(find), *operands))
    if beyond := [f"{gap:.3g} in {k}" for k, gap in gaps.items() if not gap <= TOLERANCES[k]]:
        raise ExportError(
            f"{source}: its graph differs from it by {' and '.join(beyond)}; nothing is written"
        )
    content, facts = graph.SerializeToString(), {}
    if int8:
        _, held_out = validation_images(source, description, int8, splits)
        shown = description.trained_among(int8.samples) or held_out
        network = quantised(network, calibration_canvases(shown, description.preprocessing))
        exact, content = content, assemble(description, network).SerializeToString()
        facts = {"int8": _loss(source, exact, content, int8, held_out)}
    write_whole(out, content)
    return {"differences": gaps, **facts}


def _loss(
    source: Path, exact: bytes, rounded: bytes, dataset: Dataset, samples: Sequence[Sample]
) -> dict[str, Any]:
    facts: dict[str, Any] = {"images": len(samples)}
    for prefix, content in (("float32_", exact), ("", rounded)):
        engine = OnnxEngine(content, source)
        summary = run_on(Detector(engine.description, engine), dataset, samples)[0].summary
        facts |= {prefix + key: summary[key] for key in ("map50", "map50_95")}
    if facts["map50"] < facts["float32_map50"] - MOST_INT8_LOSS:
        raise ExportError(
            f"{source}: int8 takes its validation mAP50 from {facts['float32_map50']:.3f} to "
            f"{facts['map50']:.3f}; nothing is written. Export it without --int8"
        )
    return facts
