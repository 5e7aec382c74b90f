"""A model's hundreds of arrays as a few vectors, one for each way that the optimiser treats them.

Arithmetic on these takes a handful of kernels to compile and launch, in place of thousands.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stripjax.models.network import Variables

Vectors = dict[str, Any]
OFFSETS = "offset_"  # starts the groups of the layers that predict deformable offsets


def _group(path: Any) -> str:
    collection, *names = (part.key for part in path)
    if collection != "params":
        return collection
    kind = names[-1] if names[-1] in ("bias", "scale") else "kernel"
    return OFFSETS + kind if "offsets" in names else kind


def pack(variables: Variables) -> Vectors:
    """Joins each group's arrays in the order of their names. NumPy arrays stay on the host."""
    groups = defaultdict(list)
    for path, array in jax.tree.leaves_with_path(variables):
        groups[_group(path)].append(array.ravel())
    on_host = not any(isinstance(array, jax.Array) for array in jax.tree.leaves(variables))
    join: Any = np.concatenate if on_host else jnp.concatenate
    return {group: join(arrays) for group, arrays in groups.items()}


def by_array(
    change: Callable[[list[Any]], list[Any]], vector: Any, group: str, like: Variables
) -> Any:
    """Replaces the arrays in a group's vector by `change` of the list of them."""
    shapes = [leaf.shape for path, leaf in jax.tree.leaves_with_path(like) if _group(path) == group]
    pieces = jnp.split(vector, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    arrays = change([piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)])
    return jnp.concatenate([array.ravel() for array in arrays])


def unpack(vectors: Vectors, like: Variables) -> Variables:
    """The inverse of `pack`, for variables with the names and shapes of `like`."""
    ends: dict[str, int] = defaultdict(int)

    def take(path: Any, leaf: Any) -> Any:
        group, size = _group(path), math.prod(leaf.shape)
        ends[group] += size
        piece = vectors[group][ends[group] - size : ends[group]]
        return piece.reshape(leaf.shape).astype(leaf.dtype)

    return jax.tree.map_with_path(take, like)
