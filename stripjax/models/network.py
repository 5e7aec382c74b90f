"""The whole network. YOLOv5s, CG-Net, YOLOv5s-FPD and the others are settings of it."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from stripjax.errors import InputError
from stripjax.models.architecture import STRIDES, Architecture
from stripjax.models.backbone import Backbone
from stripjax.models.free_head import FreeHead
from stripjax.models.head import Head
from stripjax.models.neck import Neck
from stripjax.runtime import on_cpu

Variables = dict[str, Any]


class Network(nn.Module):
    """Maps (B, H, W, channels) images in 0..1 to the head's outputs at each of its strides."""

    architecture: Architecture
    classes: int

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> list[Array]:
        if any(side % STRIDES[-1] for side in images.shape[1:3]):
            raise InputError(f"images of {images.shape[1:3]} px: sides must be divisible by 32")
        a, outputs = self.architecture, []
        levels = Neck(a, name="neck")(self.features(images, train), train)
        for x, stride in zip(levels, a.strides, strict=True):
            name = f"head{stride.bit_length() - 1}"
            if a.head == "anchor_free":
                outputs.append(FreeHead(self.classes, a.head_depth, name=name)(x, train))
            else:
                outputs.append(Head(self.classes, stride, name=name)(x))
        return outputs

    @nn.nowrap
    def features(self, images: Array, train: bool) -> Sequence[Array]:
        """The backbone's three outputs. A subclass may put blocks of its own here."""
        return Backbone(self.architecture, name="backbone")(images, train)

    @nn.nowrap
    def variable_shapes(self) -> Variables:
        """The tree that `init` would return, with shapes in place of arrays."""
        images = jax.ShapeDtypeStruct((1, 32, 32, self.architecture.channels), jnp.float32)
        return jax.eval_shape(lambda x: self.init(jax.random.key(0), x), images)


def network_input(images: Array, precision: str = "auto") -> Array:
    """Scales uint8 images to 0..1 in the dtype to compute in: "auto" is float32 only on a CPU."""
    if precision == "auto":
        precision = "float32" if on_cpu() else "bfloat16"
    flat = images.ravel()  # ONNX Runtime would divide a last axis of 1 value by value
    scaled = flat.astype(jnp.promote_types(precision, jnp.float32)) / 255
    return scaled.astype(precision).reshape(images.shape)
