"""The neck: a top-down pass over the backbone's three outputs, and optionally a bottom-up one."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stripjax.models.architecture import Architecture
from stripjax.models.other_necks import OTHER_NECKS
from stripjax.nn.conv import Conv, GhostConv
from stripjax.nn.fusion import ASFF, CARAFE, WeightedFusion
from stripjax.nn.stages import stage
from stripjax.ops.layout import upsample_nearest


class Neck(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, levels: Sequence[Array], train: bool) -> list[Array]:
        a = self.architecture
        if a.neck in OTHER_NECKS:
            return OTHER_NECKS[a.neck](a, levels, train)
        conv = GhostConv if a.ghost else Conv
        bifpn = a.fusion == "bifpn"
        p3, p4, p5 = levels
        w3, w4, w5 = a.neck_widths

        def up(x: Array, name: str) -> Array:
            return CARAFE(name=name)(x, train) if a.upsample == "carafe" else upsample_nearest(x, 2)

        def merge(inputs: list[Array], width: int, name: str) -> Array:
            if bifpn:
                x = WeightedFusion(name=f"{name}_fusion")(inputs)
            elif a.fusion == "weighted_last" and name == "out5":
                x = WeightedFusion(concatenate=True, name=f"{name}_fusion")(inputs)
            else:
                x = jnp.concatenate(inputs, axis=-1)
            return stage(a.neck_block, width, a.neck_depth, False, name)(x, train)

        t5 = conv(w4, name="lateral5")(p5, train)
        middle4 = merge([up(t5, "up5"), p4], w4, "middle4")
        t4 = conv(w3, name="lateral4")(middle4, train)
        out3 = merge([up(t4, "up4"), p3], w3, "out3")

        outputs = [out3, middle4, t5]
        if a.bottom_up:
            down3 = conv(w4 if bifpn else w3, 3, 2, name="down3")(out3, train)
            out4 = merge([down3, p4, middle4] if bifpn else [down3, t4], w4, "out4")
            out5 = merge([conv(w4, 3, 2, name="down4")(out4, train), t5], w5, "out5")
            outputs = [out3, out4, out5]
        if a.asff:
            return [ASFF(i, name=f"asff{i + 3}")(outputs, train) for i in range(3)]
        return outputs
