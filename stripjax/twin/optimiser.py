"""The recipe's schedules, accumulation and average, around PyTorch's optimisers."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from stripjax.errors import InputError
from stripjax.twin.muon import Muon

_LEAST_MOMENTUM = 1e-30  # at zero, SGD refuses Nesterov and stops keeping its buffer


class Optimiser:
    """Call `step` after each batch's `backward`. `average.module` is the network to evaluate.

    Args:
        network: the twin, on its device.
        config: gives the `optimiser` section, `batch_size` and `epochs`.
        steps_per_epoch: the batches in an epoch.
    """

    def __init__(self, network: nn.Module, config: ConfigDict, steps_per_epoch: int) -> None:
        if config.epochs == "auto":
            raise InputError("epochs: the twin sees no images to choose by; set a number")
        self.network, self.epochs, self.steps_per_epoch = network, config.epochs, steps_per_epoch
        self.settings = settings = config.optimiser
        self.batches = self.pending = 0
        self.warmup = max(
            settings.warmup_min_steps, round(settings.warmup_epochs * steps_per_epoch)
        )
        self.full_sum = settings.nominal_batch / config.batch_size
        self.batches_to_sum = max(1, round(self.full_sum))

        members = defaultdict(list)
        for path, module in network.named_modules():
            share = settings.offset_fraction if "offsets" in path.split(".") else 1.0
            for name, parameter in module.named_parameters(recurse=False):
                kernel = name != "bias" and not isinstance(module, nn.BatchNorm2d)
                start = settings.warmup_bias_rate if name == "bias" else 0.0
                members[kernel, share, start].append(parameter)
        momentum = max(settings.momentum, _LEAST_MOMENTUM)
        kernels: list[dict[str, Any]] = []
        others: list[dict[str, Any]] = []
        for (kernel, share, start), parameters in members.items():
            group = {"params": parameters, "share": share, "start": start, "momentum": momentum}
            group["weight_decay"] = settings.weight_decay if kernel else 0.0
            (kernels if kernel else others).append(group)
        self.methods: list[torch.optim.Optimizer]
        if settings.method == "muon":
            self.methods = [Muon(kernels), torch.optim.Adam(others, betas=(momentum, 0.99))]
        else:
            for group in kernels:
                group["weight_decay"] *= self.batches_to_sum / self.full_sum
            self.methods = [torch.optim.SGD(kernels + others, momentum=momentum, nesterov=True)]
        self.average = AveragedModel(network, multi_avg_fn=self._blend, use_buffers=True)
        self.average.update_parameters(network)  # the first call copies

    def _blend(self, averages: Any, values: Any, updates: Tensor | int) -> None:
        if averages[0].is_floating_point():
            ramp = 1 - math.exp(-int(updates) / self.settings.ema_ramp)
            torch._foreach_lerp_(averages, values, 1 - self.settings.ema_decay * ramp)

    def _rate(self, epoch: int) -> float:
        settings, done = self.settings, self.batches / (self.epochs * self.steps_per_epoch)
        left = {
            "yolov5": 1 - epoch / self.epochs,
            "linear": 1 - done,
            "cosine": math.cos(done * math.pi / 2) ** 2,
        }[settings.schedule]
        return settings.learning_rate * (left + (1 - left) * settings.final_fraction)

    def _warmed(self, start: float, end: float) -> float:
        return float(np.interp(self.batches, (0, self.warmup), (start, end)))

    def _schedule(self) -> None:
        epoch, position = divmod(self.batches, self.steps_per_epoch)
        groups = [group for method in self.methods for group in method.param_groups]
        if self.warmup and self.batches <= self.warmup:
            self.batches_to_sum = max(1, round(self._warmed(1, self.full_sum)))
            momentum = self._warmed(self.settings.warmup_momentum, self.settings.momentum)
            for group in groups:
                group["lr"] = group["share"] * self._warmed(group["start"], self._rate(epoch))
                group["momentum"] = max(momentum, _LEAST_MOMENTUM)
        elif position == 0 or self.settings.schedule != "yolov5":
            for group in groups:
                group["lr"] = group["share"] * self._rate(max(0, epoch - 1))

    def step(self) -> None:
        self._schedule()
        self.batches += 1
        self.pending += 1
        if self.pending < self.batches_to_sum:
            return
        parameters = list(self.network.parameters())
        norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        # PyTorch adds 1e-6 to the norm, which would hide smaller differences in float64.
        nn.utils.clip_grads_with_norm_(parameters, self.settings.clip_norm, norm - 1e-6)
        for method in self.methods:
            method.step()
            method.zero_grad()
        self.average.update_parameters(self.network)
        self.pending = 0
