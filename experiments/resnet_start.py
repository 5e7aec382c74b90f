"""For the search: `fast` with an ImageNet ResNet-18's layers down to stride 16.

The weights are the safetensors file of `timm/resnet18.a1_in1k` on Hugging Face.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from safetensors.numpy import load_file

from stripjax.models.architecture import Architecture
from stripjax.models.free_head import FreeHead
from stripjax.models.neck import Neck
from stripjax.nn.conv import BatchNorm, Conv
from stripjax.nn.pyramids import SPPF
from stripjax.ops.conv import conv
from stripjax.ops.pooling import max_pool

# Batch norm ignores a kernel's scale, and Muon's steps have one size: large kernels change slowly.
KERNEL_RMS = 0.2


class ResNetStart(nn.Module):
    """Takes grey images. Keeps five of the eight residual blocks, to stay under 3 M parameters."""

    weights: str
    architecture: Architecture
    classes: int

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> list[Array]:
        stored = load_file(self.weights)

        def parameter(name: str, value: Any) -> Array:
            return self.param(name.replace(".", "_"), lambda _: jnp.asarray(value))

        def layer(x: Array, name: str, norm: str, stride: int = 1) -> Array:
            kernel = stored[f"{name}.weight"].transpose(2, 3, 1, 0)
            kernel = kernel.sum(2, keepdims=True) if x is images else kernel
            x = conv(x, parameter(name, kernel * KERNEL_RMS / np.std(kernel)), stride)
            params = {"scale": stored[f"{norm}.weight"], "bias": stored[f"{norm}.bias"]}
            batch_norm = BatchNorm(silu=False)
            if self.is_initializing():
                self.put_variable("params", str(batch_norm.name), params)
            return batch_norm(x, train)

        def block(x: Array, name: str, stride: int = 1) -> Array:
            y = nn.relu(layer(x, f"{name}.conv1", f"{name}.bn1", stride))
            y = layer(y, f"{name}.conv2", f"{name}.bn2")
            if stride > 1:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            return nn.relu(x + y)

        x = max_pool(nn.relu(layer(images, "conv1", "bn1", 2)), 3, 2)
        p3 = block(block(block(block(x, "layer1.0"), "layer1.1"), "layer2.0", 2), "layer2.1")
        p4 = block(p3, "layer3.0", 2)
        p5 = SPPF()(Conv(self.architecture.widths[-1], 3, 2)(p4, train), train)
        levels = Neck(self.architecture)((p3, p4, p5), train)
        return [FreeHead(self.classes, 0)(x, train) for x in levels]
