"""Comparing a config's network, loss, detections and training steps with the twin's."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from ml_collections import ConfigDict
from scipy.optimize import linear_sum_assignment

from stripjax import boxes as geometry
from stripjax import twin
from stripjax.config import check, image_shape
from stripjax.console import say
from stripjax.data.augment import Batch
from stripjax.errors import InputError
from stripjax.evaluation.scores import MIN_SCORE
from stripjax.inference.model_file import Description
from stripjax.models.architecture import Architecture
from stripjax.models.head import decode
from stripjax.models.network import Network
from stripjax.models.state_dict import from_state_dict
from stripjax.ops.nms import nms
from stripjax.parity import inputs
from stripjax.parity.comparison import Comparison, Difference, as_array
from stripjax.parity.modules import Pair, channels_first, require_room, torch_gradients
from stripjax.parity.precision import Precision, torch_device
from stripjax.runtime import cache_compilations
from stripjax.training.loss import TERMS
from stripjax.training.step import State, Step
from stripjax.twin import detect

_STEPS_PER_EPOCH = 2
_JUDGED_STEPS = 20  # training amplifies rounding, so in the end even float64 runs drift apart
_CLASSES = 6  # NEU-DET's, where neither a model nor data gives any
_SAME_BOX = 0.99  # the IoU at which two detections are the same one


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
    if steps < 0:
        raise InputError(f"steps: must be 0 or more, not {steps}")
    if config.batch_size * np.prod(image_shape(config)) <= 32**2:
        raise InputError("batch_size: batch norm needs two values, so one 32 px image is too few")
    chosen = [Precision(name) for name in dict.fromkeys(precisions)]
    cache_compilations()
    config, comparison = _condensed(config, steps), Comparison()
    theirs, batches = _prepare(config, model, max(steps, 1), comparison.notes)
    stored = theirs.description
    ours = Network(Architecture(**config.model), len(stored.classes))
    variables = from_state_dict(theirs.state_dict())
    for precision in chosen:
        say(f"Comparing in {precision.name}")
        pair = Pair(ours, variables, theirs, precision, {}, lambda train: {"train": train})
        images = [_scaled(batches[0], stored, precision)]
        with precision.active():
            levels = pair.compare_outputs(images, "inference", comparison)
            pair.compare_outputs(images, "training", comparison)
            _compare_detections(precision, stored, *levels, comparison)
            _compare_training(pair, config, stored, batches, steps, comparison)
    return comparison


def _condensed(config: ConfigDict, steps: int) -> ConfigDict:
    """The recipe with warm-up, accumulation, decay and averaging all fitted into `steps`."""
    config = copy.deepcopy(config)
    config.epochs = max(1, -(-steps // _STEPS_PER_EPOCH))
    section = config.optimiser
    section.warmup_epochs, section.warmup_min_steps = 0, max(1, steps // 3)
    section.nominal_batch = min(section.nominal_batch, 2 * config.batch_size)
    section.ema_ramp = min(section.ema_ramp, max(1, steps // 2))
    return config


def _prepare(
    config: ConfigDict, model: str | Path | None, count: int, notes: list[str]
) -> tuple[twin.Model, list[Batch]]:
    """The twin with its weights, and the batches. A `model`'s network goes into `config`."""
    trained = twin.Model.load(model) if model else None
    classes: Sequence[str] | None = None
    if trained and (stored := trained.description).architecture:
        if stored.architecture != Architecture(**config.model):
            notes.append(f"The network is that of {model}, which differs from the config's.")
        config.model.update(dataclasses.asdict(stored.architecture))
        classes = stored.classes
    design = Architecture(**config.model)
    probe, shape = (
        Network(design, _CLASSES),
        (config.batch_size, *image_shape(config), design.channels),
    )
    require_room(probe, probe.variable_shapes(), [jax.ShapeDtypeStruct(shape, np.float32)])
    if config.data.path:
        batches, classes = inputs.real_batches(config, classes, count)
    else:
        classes = classes or [str(number) for number in range(_CLASSES)]
        batches = inputs.random_batches(config, len(classes), count)
    theirs = trained
    if theirs is None:
        with torch.random.fork_rng([]):  # building layers draws from the user's generator
            theirs = twin.Model(
                Description.from_config(
                    config, image_shape(config), design, classes, config.anchors.sizes, []
                )
            )
        images = _scaled(batches[0], theirs.description, Precision("float32"))
        inputs.randomise(theirs, channels_first(torch.tensor(images)), config.seed)
    height, width = image_shape(config)
    notes.append(
        f"Weights: {model or 'random'}. Batches: {config.batch_size} images of {height}x{width}, "
        f"{f'from {config.data.path}' if config.data.path else 'random'}. "
        f"JAX {jax.__version__} on {jax.default_backend()}, "
        f"PyTorch {torch.__version__} on {torch_device()}."
    )
    if moved := inputs.settle_integer_kernels(theirs):
        notes.append(f"{moved} weights of 8-bit kernels were moved off a rounding tie, in both.")
    return theirs, batches


def _scaled(batch: Batch, stored: Description, precision: Precision) -> np.ndarray:
    shape = (*batch.images.shape[:3], stored.preprocessing.channels)
    return np.broadcast_to(batch.images, shape).astype(precision.stored) / 255


def _compare_detections(
    precision: Precision, stored: Description, ours: Any, theirs: Any, into: Comparison
) -> None:
    """Decodes and suppresses each side's own outputs, at the threshold that scoring uses."""
    anchors = precision.arrays(np.array(stored.anchors, np.float32))
    settings: Any = MIN_SCORE, stored.nms_iou, stored.max_detections
    our_candidates = jax.jit(decode)(ours, anchors)
    kept = jax.device_get(jax.jit(nms, static_argnums=(3, 4))(*our_candidates, *settings))
    their_candidates = detect.decode(
        [precision.tensor(x) for x in theirs], precision.tensor(anchors)
    )

    def add(name: str, a: Any, b: Any) -> None:
        into.differences.append(Difference.between(precision.name, "detections", name, a, b))

    add("candidate boxes", our_candidates[0], their_candidates[0])
    add("candidate scores", our_candidates[1], their_candidates[1])
    paired: list[tuple[np.ndarray, ...]] = []
    total = 0
    for boxes, scores, labels, found in zip(
        *kept, detect.suppress(*their_candidates, *settings), strict=True
    ):
        other = {key: as_array(tensor) for key, tensor in found.items()}
        total += int((scores > 0).sum()) + len(other["scores"])
        overlap = geometry.iou(as_array(boxes)[:, None], other["boxes"][None])
        overlap *= (labels[:, None] == other["labels"]) & (scores[:, None] > 0)
        best = np.array(linear_sum_assignment(overlap, maximize=True))
        i, j = best[:, overlap[*best] > _SAME_BOX]
        paired.append((boxes[i], other["boxes"][j], scores[i], other["scores"][j]))
    our_boxes, their_boxes, our_scores, their_scores = map(
        np.concatenate, zip(*paired, strict=True)
    )
    lone = total - 2 * len(our_scores)
    note = f"{lone} of {total} are found by one side only"
    into.differences.append(
        Difference(precision.name, "detections", "pairing", lone, lone / max(total, 1), note=note)
    )
    add("kept boxes", our_boxes, their_boxes)
    add("kept scores", our_scores, their_scores)


def _compare_training(
    pair: Pair,
    config: ConfigDict,
    stored: Description,
    batches: Sequence[Batch],
    steps: int,
    into: Comparison,
) -> None:
    """Runs the two halves of the real training step, to see the gradients between them."""
    precision, channels = pair.precision, batches[0].images.shape[-1]
    step = Step.from_config(config, pair.ours, lambda _, batch: batch, _STEPS_PER_EPOCH, channels)
    step = dataclasses.replace(step, precision=precision.computed)
    gradients, advance = precision.jit(step.gradients), jax.jit(step.advance)
    variables, anchors = precision.arrays((pair.variables, np.array(stored.anchors, np.float32)))
    optimiser = jax.jit(step.optimiser.init)(variables)
    state = precision.arrays(State(jnp.int32(0), variables, optimiser, anchors))
    module = pair.torch_copy(train=True)
    their_optimiser = twin.Optimiser(module, config, _STEPS_PER_EPOCH)

    def add(part: str, name: str, ours: Any, theirs: Any) -> None:
        into.differences.append(Difference.between(precision.name, part, name, ours, theirs))

    judged = None
    for number, batch in enumerate(batches, 1):
        slopes, terms, statistics = gradients(state, precision.arrays(batch))
        rows = np.nonzero(batch.valid)
        targets = twin.Targets(
            *map(precision.tensor, (rows[0], batch.boxes[rows], batch.labels[rows].astype(int)))
        )
        levels = pair.run_torch(module, [_scaled(batch, stored, precision)])
        their_terms = twin.loss_terms(
            levels, targets, precision.tensor(anchors), config.loss, config.anchors.max_ratio
        )
        (their_terms.sum() * config.batch_size).backward()
        if number == 1:
            for name, ours, theirs in zip(TERMS, as_array(terms), their_terms, strict=True):
                add("loss", name, ours, theirs)
            pair.compare_trees("gradients", {"params": slopes}, torch_gradients(module), into)
        if not steps:
            return
        if number == _JUDGED_STEPS + 1:
            judged = len(into.differences)
        add("curve", f"step {number}", as_array(terms).sum(), their_terms.sum())
        state, _ = advance(state, slopes, terms, statistics)
        their_optimiser.step()
    pair.compare_trees("weights", state.variables, module.state_dict(), into)
    average = their_optimiser.average.module.state_dict()
    pair.compare_trees("weights", state.optimiser.ema, average, into, prefix="averaged ")
    if judged:
        into.differences[judged:] = [
            dataclasses.replace(found, limited=False) for found in into.differences[judged:]
        ]
