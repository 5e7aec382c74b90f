"""The blocks that do most of the work at each scale: C3, CSBL, CG2 and their older rivals."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stripjax.nn.conv import Conv, GhostConv, SeparableConv


class Bottleneck(nn.Module):
    residual: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = Conv(x.shape[-1], name="mix")(x, train)
        y = Conv(x.shape[-1], 3, name="spatial")(y, train)
        return x + y if self.residual else y


class C3(nn.Module):
    """Two half-width branches, one through `depth` bottlenecks. With `separable` it is CSBL."""

    features: int
    depth: int
    residual: bool
    separable: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        half = self.features // 2
        y = Conv(half, name="main")(x, train)
        for i in range(self.depth):
            if self.separable:
                y = SeparableConv(half, name=f"separable{i}")(y, train)
            else:
                y = Bottleneck(self.residual, name=f"bottleneck{i}")(y, train)
        y = jnp.concatenate([y, Conv(half, name="bypass")(x, train)], axis=-1)
        return Conv(self.features, name="out")(y, train)


class CG2(nn.Module):
    """CG-Net's replacement for C3: the sum of two full-width ghost branches."""

    features: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = Conv(self.features, name="mix")(x, train)
        y = GhostConv(self.features, name="main")(y, train)
        z = GhostConv(self.features, name="bypass")(x, train)
        # Half by half, so that XLA adds before it concatenates: the other way is not vectorised.
        halves = zip(jnp.split(y, 2, -1), jnp.split(z, 2, -1), strict=True)
        return jnp.concatenate([a + b for a, b in halves], axis=-1)


class Residual(nn.Module):
    """A 1x1 convolution if the width must change, then `depth` 3x3s, each added to its input.

    Few and wide convolutions do more in a second than C3's many narrow ones.
    """

    features: int
    depth: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        if x.shape[-1] != self.features:
            x = Conv(self.features, name="mix")(x, train)
        for i in range(self.depth):
            x = x + Conv(self.features, 3, name=f"spatial{i}")(x, train)
        return x


class DarknetStage(nn.Module):
    """`depth` pairs of a halving 1x1 and a 3x3, each added to its input unless given `features`."""

    depth: int
    features: int = 0

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        features = self.features or x.shape[-1]
        for i in range(self.depth):
            y = Conv(features // 2, name=f"reduce{i}")(x, train)
            y = Conv(features, 3, name=f"spatial{i}")(y, train)
            x = y if self.features else x + y
        return x


class ELAN(nn.Module):
    """Two half-width branches, one through `depth` 3x3s, with every result on the way joined."""

    features: int
    depth: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        half = self.features // 2
        parts = [Conv(half, name=name)(x, train) for name in ("bypass", "main")]
        for i in range(self.depth):
            parts.append(Conv(half, 3, name=f"spatial{i}")(parts[-1], train))
        return Conv(self.features, name="out")(jnp.concatenate(parts, axis=-1), train)


def stage(kind: str, features: int, depth: int, residual: bool, name: str) -> nn.Module:
    """Builds a "c3", "csbl", "cg2" or "residual" block. CG2 has no depth."""
    if kind == "residual":
        return Residual(features, depth, name=name)
    if kind == "cg2":
        return CG2(features, name=name)
    return C3(features, depth, residual, separable=kind == "csbl", name=name)
