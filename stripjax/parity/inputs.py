"""The weights and batches that a network is compared on."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import nn

from stripjax import boxes as geometry
from stripjax.config import image_shape
from stripjax.data.augment import Batch
from stripjax.data.prepare import prepare
from stripjax.training.setup import Setup
from stripjax.twin.conv import Separable, in_steps
from stripjax.twin.fusion import Weighted

_SLOTS = 6
_MARGIN = 1e-3  # in steps of an integer kernel; float32's own error there is about 1e-5


def random_batches(config: ConfigDict, classes: int, count: int) -> list[Batch]:
    """Noise with boxes of every size. Two boxes of each image compete for the same cells."""
    rng, size = np.random.default_rng(config.seed), config.batch_size
    shape = image_shape(config)
    extent = np.array(shape[::-1], float)
    batches = []
    for _ in range(count):
        images = _texture(rng, size, shape, config.model.channels)
        sizes = extent * np.exp(rng.uniform(np.log(0.05), 0, (size, _SLOTS, 2)))
        centres = rng.uniform(sizes / 2, extent - sizes / 2)
        centres[:, 1], sizes[:, 1] = centres[:, 0], sizes[:, 0] * (0.9, 0.8)
        boxes = geometry.from_centres(centres, sizes).astype(np.float32)
        valid = np.arange(_SLOTS) < rng.integers(2, _SLOTS + 1, (size, 1))
        valid[1:2] = False  # an image without defects
        batches.append(Batch(images, boxes, rng.integers(classes, size=valid.shape), valid))
    return batches


def _texture(
    rng: np.random.Generator, count: int, shape: tuple[int, int], channels: int
) -> np.ndarray:
    """Noise at every scale, as in photographs. White noise would look flat to the deep layers."""
    total = np.zeros((count, *shape, channels))
    for side in 2 ** np.arange(int(np.log2(max(shape))) + 1):
        coarse = rng.normal(size=(count, *(-(-length // side) for length in shape), channels))
        total += coarse[:, np.arange(shape[0]) // side][:, :, np.arange(shape[1]) // side]
    return np.interp(total, (total.min(), total.max()), (0, 255)).astype(np.uint8)


def real_batches(
    config: ConfigDict, classes: Sequence[str] | None, count: int
) -> tuple[list[Batch], Sequence[str]]:
    """The first batches that training would see, with labels numbered by `classes` if given."""
    with tempfile.TemporaryDirectory() as scratch:
        data = prepare(config.data, Path(scratch))
        setup = Setup.build(config, data, None)
        batches = [setup.batch(step) for step in range(count)]
    classes = classes or data.dataset.classes
    # Any label exercises the loss, so a class that the model lacks borrows one.
    renumber = np.array(
        [
            classes.index(name) if name in classes else position % len(classes)
            for position, name in enumerate(data.dataset.classes)
        ]
    )
    return [batch._replace(labels=renumber[batch.labels]) for batch in batches], classes


def scaled(batch: Batch, channels: int, dtype: str) -> np.ndarray:
    """Its images from 0 to 1, with a grey one repeated in every channel."""
    return np.broadcast_to(batch.images, (*batch.images.shape[:3], channels)).astype(dtype) / 255


@torch.no_grad()
def randomise(twin: nn.Module, images: torch.Tensor, seed: int) -> None:
    """Draws weights under which no fault can hide.

    Fresh weights hide many: offsets are zero, fusions even, and batch norm does nothing. Running
    statistics are drawn around those of `images`, so that no layer's output fades or explodes.
    """
    generator = torch.Generator().manual_seed(seed)

    def uniform(like: torch.Tensor, low: float, high: float) -> torch.Tensor:
        return torch.empty_like(like).uniform_(low, high, generator=generator)

    def calibrate(norm: nn.Module, args: tuple[torch.Tensor]) -> None:
        var, mean = torch.var_mean(args[0], (0, 2, 3))
        norm.running_mean = mean + var.sqrt() * uniform(mean, -0.2, 0.2)
        norm.running_var = var * uniform(var, 0.8, 1.25)

    with ExitStack() as hooks:
        for name, module in twin.named_modules():
            if isinstance(module, nn.Conv2d):
                # Offsets reach a few pixels, and vary by a fraction of one from place to place.
                gain, shift = (0.25, 2.0) if name.endswith("offsets") else (1.0, 1.0)
                bound = gain * (3 / module.weight[0].numel()) ** 0.5
                module.weight.copy_(uniform(module.weight, -bound, bound))
                if module.bias is not None:
                    module.bias.copy_(uniform(module.bias, -shift, shift))
            elif isinstance(module, nn.BatchNorm2d):
                # Larger scales or lower shifts make a deep network amplify rounding ten times more.
                module.weight.copy_(uniform(module.weight, 0.4, 1.0))
                module.bias.copy_(uniform(module.bias, -0.25, 0.75))
                hooks.enter_context(module.register_forward_pre_hook(calibrate))
            elif isinstance(module, Weighted):
                module.weights.copy_(uniform(module.weights, 0.5, 1.5))
        twin.eval()(images)


@torch.no_grad()
def settle_integer_kernels(twin: nn.Module) -> int:
    """Moves weights that lie halfway between two integers a little off, and counts them.

    There the last bit of a division decides the rounding, and with it 1/127 of the weight's range.
    """
    moved = 0
    for layer in twin.modules():
        if isinstance(layer, Separable):
            steps, scales = in_steps(layer.weight)
            slack = steps.round() - steps
            undecided = slack.abs() > 0.5 - _MARGIN
            layer.weight += undecided * slack.sign() * _MARGIN * scales
            moved += int(undecided.sum())
    return moved
