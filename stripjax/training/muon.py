"""Muon's step (Jordan et al., 2024): each kernel's momentum, with its singular values evened."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce

import jax.numpy as jnp
from jax import Array, lax

ROUNDS = 5
COEFFICIENTS = (3.4445, -4.775, 2.0315)
RMS = 0.2  # of the step's entries, which is about Adam's: the two then share a rate

_product = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def _evening(grams: Array) -> Array:
    """From a stack of XᵀX, the square matrices by which Newton-Schulz would multiply each X."""
    a, b, c = COEFFICIENTS
    identity = jnp.eye(grams.shape[-1], dtype=grams.dtype)[None]
    squared_norms = jnp.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-20
    grams /= squared_norms
    factors = []
    for _ in range(ROUNDS):
        factors.append(a * identity + b * grams + c * _product(grams, grams))
        grams = _product(_product(factors[-1], grams), factors[-1])
    return reduce(_product, factors) * lax.rsqrt(squared_norms)


def orthogonalise(kernels: Sequence[Array]) -> list[Array]:
    """What `optax.contrib.muon` makes of each kernel, as a matrix with a column for each output.

    That iterates on each whole matrix. Iterating on the small XᵀX instead is less arithmetic, and
    lets all the kernels of one width share their products.
    """
    matrices = [kernel.reshape(-1, kernel.shape[-1]) for kernel in kernels]
    by_width = defaultdict(list)
    for index, matrix in enumerate(matrices):
        by_width[min(matrix.shape)].append(index)
    steps = list(kernels)
    for width, indices in by_width.items():
        tall = [matrices[i] if matrices[i].shape[1] == width else matrices[i].T for i in indices]
        factors = _evening(jnp.stack([_product(x.T, x) for x in tall]))
        for index, x, factor in zip(indices, tall, factors, strict=True):
            step = _product(x, factor * (RMS * math.sqrt(len(x))))
            step = step if matrices[index].shape[1] == width else step.T
            steps[index] = step.reshape(kernels[index].shape)
    return steps
