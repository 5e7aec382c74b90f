"""Muon as a PyTorch optimiser. `torch.optim.Muon` takes no convolutions, and rounds to bfloat16."""

from typing import Any

import torch
from torch import Tensor


def newton_schulz(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved to about 1."""
    if len(matrix) > len(matrix.T):
        return newton_schulz(matrix.T).T
    x = matrix / (matrix.square().sum() + 1e-20).sqrt()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """Each group needs `lr`, `momentum` and `weight_decay`."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                slope = torch.zeros_like(weight) if weight.grad is None else weight.grad
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(group["momentum"]).add_(slope)
                matrix = slope.add(velocity, alpha=group["momentum"]).reshape(len(weight), -1)
                step = newton_schulz(matrix) * 0.2 * max(matrix.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(step.reshape(weight.shape), alpha=group["lr"])
