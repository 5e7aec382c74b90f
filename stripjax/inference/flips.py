"""Flip merging: each cell's findings are averaged over a canvas's four mirror images."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from stripjax import boxes as geometry

_FLIPS = ((1, 1), (-1, 1), (1, -1), (-1, -1))  # the directions of x and y


def mirrored(canvases: Array) -> Array:
    """Four batches in one: as given, then flipped left to right, upside down, and both."""
    return jnp.concatenate([canvases[:, ::y, ::x] for x, y in _FLIPS])


def merged(
    boxes: Array, scores: Array, levels: Sequence[Array], size: tuple[int, int]
) -> tuple[Array, Array]:
    """One batch's candidates, from those of its `mirrored` canvases of `size` (width, height).

    Scores are averaged. A box counts in its cell's average by its best score.
    """
    # Candidates are listed by level, row, column and, if there are any, anchor.
    grids = [np.arange(np.prod(x.shape[1:-1])).reshape(x.shape[1:-1]) for x in levels]
    firsts = np.cumsum([0, *(grid.size for grid in grids[:-1])])
    middle = np.array([[size]], np.float32) / 2
    views = []
    for (x, y), found, table in zip(_FLIPS, jnp.split(boxes, 4), jnp.split(scores, 4), strict=True):
        order = np.concatenate(
            [n + g[::y, ::x].ravel() for n, g in zip(firsts, grids, strict=True)]
        )
        centres = middle + (geometry.centres(found) - middle) * np.array([[[x, y]]], np.float32)
        restored: Any = geometry.from_centres(centres, geometry.sizes(found))
        views.append((restored[:, order], table[:, order]))
    boxes, scores = map(jnp.stack, zip(*views, strict=True))
    weights = scores.max(-1, keepdims=True) + 1e-12
    return (boxes * weights).sum(0) / weights.sum(0), scores.mean(0)
