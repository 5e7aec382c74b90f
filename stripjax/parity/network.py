"""Comparing a config's network, loss, detections and training steps with the twin's."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import torch
from ml_collections import ConfigDict

from stripjax import twin
from stripjax.config import check, image_shape
from stripjax.console import say
from stripjax.data.augment import Batch
from stripjax.errors import InputError
from stripjax.inference.description import Description
from stripjax.models.architecture import STRIDES, Architecture
from stripjax.models.network import Network
from stripjax.models.state_dict import from_state_dict
from stripjax.parity import inputs
from stripjax.parity.comparison import Comparison
from stripjax.parity.detections import compare_detections
from stripjax.parity.modules import Pair, channels_first, require_room
from stripjax.parity.precision import Precision, torch_device
from stripjax.parity.steps import compare_training, condensed
from stripjax.runtime import configure
from stripjax.training.adapt import adapted_to_path
from stripjax.training.anchors import given_anchors

_STATISTICS_VALUES = 80
_CLASSES = 6  # NEU-DET's, where neither a model nor data gives any


def compare_network(
    config: ConfigDict,
    model: str | Path | None = None,
    precisions: Sequence[str] = ("float64", "float32"),
    steps: int = 20,
) -> Comparison:
    """What `stripjax parity` runs. Float64 is slow, so give a small image and batch size.

    Args:
        config: the network and recipe. If `data.path` is set, batches come from there.
        model: a workdir or model file, whose network and weights replace the config's random ones.
        precisions: of "float64", "float32", "tf32" and "bfloat16".
        steps: the batches to train both on; 0 leaves training out.
    """
    check(config)
    config = adapted_to_path(config)
    if steps < 0:
        raise InputError(f"steps: must be 0 or more, not {steps}")
    if _coarsest_values(config) < 2:
        raise InputError("batch_size: batch norm needs two values, so one 32 px image is too few")
    chosen = [Precision(name) for name in dict.fromkeys(precisions)]
    configure()
    config, comparison = condensed(config, steps), Comparison()
    trained = twin.Model.load(model) if model else None
    if trained and (design := trained.description.architecture):
        if design != Architecture(**config.model):
            comparison.notes.append(
                f"The network is that of {model}, which differs from the config's."
            )
        config.model.update(dataclasses.asdict(design))
    design = Architecture(**config.model)
    _require_room(config, design)
    count = max(steps, 1, 0 if trained else _calibration_batches(config))
    batches, classes = _batches(config, trained.description.classes if trained else None, count)
    theirs = trained or _random_twin(config, design, classes, batches)
    batches, stored = batches[: max(steps, 1)], theirs.description
    comparison.notes.append(_conditions(config, model))
    if moved := inputs.settle_integer_kernels(theirs):
        comparison.notes.append(
            f"{moved} weights of 8-bit kernels were moved off a rounding tie, in both."
        )
    ours = Network(design, len(classes))
    variables = from_state_dict(theirs.state_dict())
    for precision in chosen:
        say(f"Comparing in {precision.name}")
        pair = Pair(ours, variables, theirs, precision, {}, lambda train: {"train": train})
        images = [inputs.scaled(batches[0], config.model.channels, precision.stored)]
        with precision.active():
            levels = pair.compare_outputs(images, "inference", comparison)
            pair.compare_outputs(images, "training", comparison)
            compare_detections(precision, stored, *levels, comparison)
            compare_training(pair, config, stored.anchor_array, batches, steps, comparison)
    return comparison


def _coarsest_values(config: ConfigDict) -> int:
    """How many values of a batch the deepest batch norms see in each channel."""
    return config.batch_size * math.prod(side // STRIDES[-1] for side in image_shape(config))


def _calibration_batches(config: ConfigDict) -> int:
    """Statistics of only a few values would have variances near zero, and amplify all rounding."""
    return -(-_STATISTICS_VALUES // _coarsest_values(config))


def _require_room(config: ConfigDict, design: Architecture) -> None:
    probe = Network(design, _CLASSES)
    shape = (config.batch_size, *image_shape(config), design.channels)
    require_room(probe, probe.variable_shapes(), [jax.ShapeDtypeStruct(shape, np.float32)])


def _batches(
    config: ConfigDict, classes: Sequence[str] | None, count: int
) -> tuple[list[Batch], Sequence[str]]:
    if config.data.path:
        return inputs.real_batches(config, classes, count)
    classes = classes or [str(number) for number in range(_CLASSES)]
    return inputs.random_batches(config, len(classes), count), classes


def _random_twin(
    config: ConfigDict, design: Architecture, classes: Sequence[str], batches: Sequence[Batch]
) -> twin.Model:
    shape, anchors = image_shape(config), given_anchors(config)
    with torch.random.fork_rng([]):  # building layers draws from the user's generator
        theirs = twin.Model(Description.from_config(config, shape, design, classes, anchors, []))
    batches = batches[: _calibration_batches(config)]
    images = np.concatenate([inputs.scaled(batch, design.channels, "float32") for batch in batches])
    inputs.randomise(theirs, channels_first(torch.tensor(images)), config.seed)
    return theirs


def _conditions(config: ConfigDict, model: str | Path | None) -> str:
    height, width = image_shape(config)
    return (
        f"Weights: {model or 'random'}. Batches: {config.batch_size} images of {height}x{width}, "
        f"{f'from {config.data.path}' if config.data.path else 'random'}. "
        f"JAX {jax.__version__} on {jax.default_backend()}, "
        f"PyTorch {torch.__version__} on {torch_device()}."
    )
