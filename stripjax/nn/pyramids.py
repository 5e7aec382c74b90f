"""Pooling pyramids, which end the backbone."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stripjax.nn.attention import ATTENTIONS
from stripjax.nn.conv import Conv
from stripjax.ops.pooling import max_pool


def _serial_pools(x: Array, count: int) -> list[Array]:
    """`x` and its repeated 5x5 max-pools, which equal single pools of 5, 9, 13 and so on."""
    levels = [x]
    for _ in range(count):
        levels.append(max_pool(levels[-1], 5))
    return levels


class SPPF(nn.Module):
    """YOLOv5's pyramid. With `advanced` it is SPPF_A, which also pools concatenate(y1, y3)."""

    advanced: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        levels = _serial_pools(Conv(x.shape[-1] // 2, name="reduce")(x, train), 3)
        if self.advanced:
            levels += [levels[2], max_pool(levels[3], 5)]  # the pool of y1 is y2
        return Conv(x.shape[-1], name="out")(jnp.concatenate(levels, axis=-1), train)


def _pooled_and_plain(x: Array, train: bool) -> Array:
    """Two half-width branches side by side, as layers of the calling module."""
    half = x.shape[-1] // 2
    levels = _serial_pools(Conv(half, name="reduce")(x, train), 3)
    pooled = Conv(half, name="merge")(jnp.concatenate(levels, axis=-1), train)
    return jnp.concatenate([pooled, Conv(half, name="bypass")(x, train)], axis=-1)


class SPPCSP(nn.Module):
    """YOLOv7-tiny's pyramid: a pooled branch and a plain one. It alone halves the width."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return Conv(x.shape[-1] // 2, name="out")(_pooled_and_plain(x, train), train)


class ATPF(nn.Module):
    """CG-Net's pyramid: a pooled branch and a plain one, weighed by attention."""

    attention: str

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = ATTENTIONS[self.attention](name="attention")(_pooled_and_plain(x, train), train)
        return Conv(x.shape[-1], name="out")(y, train)
