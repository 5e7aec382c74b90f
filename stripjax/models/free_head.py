"""The anchor-free head, and how its outputs become boxes.

Each level's output is (B, H, W, 4 * BINS + classes). A cell's distances to its box's left, top,
right and bottom edges are each a distribution over `BINS` values (Li et al., 2020). Class logits
follow.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from stripjax.models.architecture import strides_of
from stripjax.nn.conv import Conv, uniform
from stripjax.ops.conv import conv
from stripjax.ops.norm import per_channel, widen

BINS = 16
# In cells. From half a cell behind the centre, so that a box may lie between two centres.
DISTANCES = np.arange(BINS, dtype=np.float32) - 0.5
_CLASS_PRIOR = math.log(0.01 / 0.99)
_EDGE_PRIOR = -0.3 * np.arange(BINS)  # boxes start about four cells wide


class FreeHead(nn.Module):
    """One level's `depth` 3x3 convolutions, then a 1x1 in float32 whatever the body's precision."""

    classes: int
    depth: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for i in range(self.depth):
            x = Conv(x.shape[-1], 3, name=f"tower{i}")(x, train)
        priors = np.array([*np.tile(_EDGE_PRIOR, 4), *[_CLASS_PRIOR] * self.classes], np.float32)
        kernel = self.param("kernel", uniform(x.shape[-1]), (1, 1, x.shape[-1], len(priors)))
        y = conv(widen(x), kernel)
        return y + per_channel(self.param("bias", lambda _: jnp.asarray(priors)), y)


class Cells(NamedTuple):
    """The N cells of all levels in one list; or with a leading axis, of a batch."""

    centres: Any  # (N, 2) in pixels
    strides: Any  # (N, 1)

    @classmethod
    def of(cls, levels: Sequence[Array]) -> "Cells":
        grids = [np.indices(x.shape[1:3]).reshape(2, -1)[::-1].T for x in levels]
        strides = np.repeat(strides_of(levels), list(map(len, grids)))[:, None].astype(np.float32)
        return cls((np.concatenate(grids).astype(np.float32) + 0.5) * strides, strides)

    def boxes(self, edges: Array) -> Array:
        """(B, N, 4) boxes in pixels, at the means of the distributions with logits `edges`."""
        reach = (nn.softmax(edges) * per_channel(jnp.asarray(DISTANCES), edges)).sum(-1)
        reach *= self.strides[None]
        low = self.centres[None] - reach[..., :2]
        return jnp.concatenate([low, jnp.maximum(self.centres[None] + reach[..., 2:], low)], -1)


def split(levels: Sequence[Array]) -> tuple[Array, Array]:
    """All cells' (B, N, 4, BINS) edge logits and (B, N, classes) class logits."""
    flat = [widen(x).reshape(len(x), -1, x.shape[-1]) for x in levels]
    edges = jnp.concatenate([x[..., : 4 * BINS] for x in flat], axis=1)
    classes = jnp.concatenate([x[..., 4 * BINS :] for x in flat], axis=1)
    return edges.reshape(*edges.shape[:2], 4, BINS), classes


def decode_free(levels: Sequence[Array]) -> tuple[Array, Array]:
    """All levels' (B, N, 4) boxes in pixels and (B, N, classes) scores."""
    edges, classes = split(levels)
    return Cells.of(levels).boxes(edges), nn.sigmoid(classes)
