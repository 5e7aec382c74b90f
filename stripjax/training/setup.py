"""Assembling a run's parts from its config and data. Nothing is compiled here."""

import dataclasses
import math
import zlib
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from stripjax.config import image_shape
from stripjax.data.augment import Augmentation, Batch, augment
from stripjax.data.order import Order
from stripjax.data.pipeline import Pipeline, choose_pipeline
from stripjax.data.prepare import TrainingData
from stripjax.data.sources import Sources
from stripjax.data.tiles import Tiling
from stripjax.errors import InputError
from stripjax.inference.description import Description
from stripjax.models.architecture import Architecture
from stripjax.models.free_head import BINS
from stripjax.models.head import ANCHORS_PER_LEVEL
from stripjax.models.network import Network, Variables
from stripjax.training.adapt import adapted
from stripjax.training.step import Step


@dataclasses.dataclass(frozen=True)
class Setup:
    config: ConfigDict
    data: TrainingData
    sources: Sources
    tiling: Tiling
    order: Order
    augmentation: Augmentation
    pipeline: Pipeline
    step: Step
    architecture: Architecture | None  # None for a user's own module
    module: str | None  # tells one such module from another

    @classmethod
    def build(cls, config: ConfigDict, data: TrainingData, model: nn.Module | None) -> "Setup":
        frames = data.splits["train"]
        config, diet = adapted(config, frames, data.grey)
        shape, classes = image_shape(config), len(data.dataset.classes)
        channels = config.model.channels
        stored_channels = 1 if data.grey else channels
        architecture = module = None
        if model is None:
            architecture = Architecture(**config.model)
            model = Network(architecture, classes)
            channels = stored_channels  # our stem takes a grey image as one channel
        else:
            strides = Architecture(**config.model).strides
            module, config.model.head = _check_module(model, (*shape, channels), classes, strides)

        largest = max(math.prod(frame.shape) for frame in frames)
        sources = Sources(
            [*diet.samples, *diet.clean_pool], shape, stored_channels, data.window, largest
        )
        augmentation = Augmentation.from_config(config.augment, shape)
        share = jax.process_index(), jax.process_count()
        calm_from = config.epochs * (1 - augmentation.calm_share)
        order = Order(
            config.seed,
            diet.per_epoch,
            config.batch_size,
            augmentation.ssie.copies,
            *share,
            calm_from,
            diet.clean,
            len(diet.clean_pool),
        )
        pipeline = choose_pipeline(
            config.data.pipeline, config.data.augment_on, sources, order, augmentation
        )
        step = Step.from_config(config, model, pipeline.finish, order.steps_per_epoch, channels)
        return cls(
            config,
            data,
            sources,
            diet.tiling,
            order,
            augmentation,
            pipeline,
            step,
            architecture,
            module,
        )

    def random_variables(self, seed: jax.Array) -> Variables:
        images = jnp.zeros((1, *self.augmentation.shape, self.step.channels))
        return dict(self.step.model.init(jax.random.key(seed), images, train=False))

    def describe(self, anchors: Any, inherited: list[str]) -> Description:
        seen = self.data.made_from or self.data.splits["train"]
        marks = [sample.mark for sample in seen if len(sample.boxes)]
        trained_on, classes = list(dict.fromkeys(marks + inherited)), self.data.dataset.classes
        return Description.from_config(
            self.config,
            self.augmentation.shape,
            self.architecture,
            classes,
            anchors,
            trained_on,
            self.tiling,
        ).with_window(self.data.window)

    def batch(self, step: int) -> Batch:
        """A step's augmented batch, made without the pipeline."""
        plan = self.order.plan(step)
        loaded = [self.sources.load(index) for index in plan.indices.ravel()]
        tiles = jax.tree.map(lambda *a: np.reshape(a, (*plan.indices.shape, *a[0].shape)), *loaded)
        return jax.device_get(jax.jit(augment, static_argnums=0)(self.augmentation, tiles, plan))


def check_batch_size(batch_size: int) -> None:
    count = jax.device_count()
    if batch_size % count:
        lower = batch_size // count * count
        sizes = f"{lower} or {lower + count}" if lower else count
        raise InputError(
            f"batch_size: {batch_size} does not divide by {count} devices; try {sizes}"
        )


def _check_module(
    model: nn.Module, shape: tuple[int, int, int], classes: int, strides: tuple[int, ...]
) -> tuple[str, str]:
    """Its name with a digest of its layers' names and shapes, and the head that its outputs fit."""
    outputs, variables = jax.eval_shape(
        lambda: model.init_with_output(jax.random.key(0), jnp.zeros((1, *shape)), train=False)
    )
    found = [level.shape[1:] for level in jax.tree.leaves(outputs)]
    cells = {"anchors": (ANCHORS_PER_LEVEL, 5 + classes), "anchor_free": (4 * BINS + classes,)}
    wanted = {
        head: [(shape[0] // s, shape[1] // s, *cell) for s in strides]
        for head, cell in cells.items()
    }
    head = next((head for head in wanted if wanted[head] == found), None)
    if head is None:
        raise InputError(
            f"model: each image must give outputs of shapes {wanted['anchors']}, "
            f"or without anchors {wanted['anchor_free']}, not {found}"
        )
    layers = sorted((path, leaf.shape) for path, leaf in flatten_dict(variables).items())
    return f"{type(model).__name__} {zlib.crc32(ascii(layers).encode()):08x}", head
