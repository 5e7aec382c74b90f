"""The jobs of the PyTorch twin and torchvision."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision.ops import deform_conv2d

from experiments.benchmark import workspace
from experiments.benchmark.torch_setup import autocast, tune, wait
from experiments.benchmark.turns import Turn


def step(turn: Turn, half: bool, compiled: bool, **settings: Any) -> None:
    """Forward, loss, backward, optimiser and average, on batches that are already on the device."""
    import jax

    from experiments.benchmark.ours import configured
    from stripjax import twin
    from stripjax.models.architecture import Architecture
    from stripjax.parity.inputs import real_batches, scaled

    jax.config.update("jax_platforms", "cpu")
    tune()
    config, device = configured(**settings), workspace.device()
    tensor = partial(torch.tensor, device=device)
    batches = []
    for batch in real_batches(config, None, 2)[0]:
        rows = np.nonzero(batch.valid)
        targets = rows[0], batch.boxes[rows], batch.labels[rows].astype(int)
        images = tensor(scaled(batch, config.model.channels, "float32")).permute(0, 3, 1, 2)
        images = images.contiguous(memory_format=torch.channels_last)
        batches.append((images, twin.Targets(*map(tensor, targets))))

    network: Any = twin.Network(Architecture(**config.model), len(workspace.classes()))
    network.to(device, memory_format=torch.channels_last)
    optimiser = twin.Optimiser(network, config, 10**6)
    if compiled and device == "cuda":  # CUDA graphs need the gradients to stay where they are
        optimiser.methods[0].zero_grad = partial(optimiser.methods[0].zero_grad, False)  # type: ignore[method-assign]
        for parameter in network.parameters():
            parameter.grad = torch.zeros_like(parameter)
    mode = "reduce-overhead" if device == "cuda" else None
    forward = torch.compile(network, mode=mode) if compiled else network
    anchors, feed = tensor(config.anchors.sizes).float(), itertools.cycle(batches)

    def advance() -> None:
        images, targets = next(feed)
        with autocast(half):
            levels = forward(images)
        (twin.loss_terms(levels, targets, anchors, config.loss).sum() * len(images)).backward()
        optimiser.step()

    turn.repeat(advance, config.batch_size, wait)


def deform(turn: Turn, layer: list[int]) -> None:
    """In float32 with TF32, to which torchvision's autocast would widen it anyway."""
    tune()
    *maps, kernel = (
        torch.tensor(array, device=workspace.device())
        for array in workspace.deform_operands(*layer)
    )
    operands = [*(x.permute(0, 3, 1, 2) for x in maps), kernel.permute(3, 2, 0, 1)]
    x, offsets, mask, kernel = operands = [x.contiguous().requires_grad_() for x in operands]

    def gradients() -> Any:
        y = deform_conv2d(x, offsets, kernel, stride=2, padding=1, mask=mask)
        return torch.autograd.grad(y.square().sum(), operands)

    turn.repeat(gradients, 1, wait)
