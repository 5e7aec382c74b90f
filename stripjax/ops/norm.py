"""Batch normalisation and SiLU as one operation.

The pieces are jitted so that layers of one shape are traced once.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from stripjax.ops.collectives import device_count, sum_over_devices
from stripjax.ops.forms import textbook

EPSILON = 1e-3


def widen(x: Array) -> Array:
    """Casts half precision to float32, and leaves float32 and float64 alone."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def per_channel(vector: Array, x: Array) -> Array:
    """Shapes a (C,) vector to broadcast against channels-last `x`."""
    return vector.reshape((1,) * (x.ndim - 1) + (-1,))


def sample_count(x: Array, synchronised: bool) -> int:
    """How many values each channel's statistics cover: on all devices together, or on this one."""
    return math.prod(x.shape[:-1]) * (device_count() if synchronised else 1)


def _channel_sums(x: Array) -> Array:
    return x.sum(tuple(range(x.ndim - 1)))


def _means(sums: tuple[Array, Array], x: Array, synchronised: bool) -> tuple[Array, Array]:
    """Two of `x`'s channel sums as means, through one collective at most."""
    if synchronised and device_count() > 1:
        both = sum_over_devices(jnp.stack(sums))
        sums = both[0], both[1]
    count = sample_count(x, synchronised)
    return sums[0] / count, sums[1] / count


@partial(jax.jit, static_argnums=1)
def moments(x: Array, synchronised: bool) -> tuple[Array, Array]:
    """Each channel's mean and biased variance."""
    x = widen(x)
    mean, square = _means((_channel_sums(x), _channel_sums(x * x)), x, synchronised)
    return mean, jnp.maximum(square - mean * mean, 0)


@partial(jax.jit, static_argnums=5)
def normalise(x: Array, mean: Array, var: Array, scale: Array, bias: Array, silu: bool) -> Array:
    """Normalises by the given statistics, then applies SiLU if asked.

    SiLU(2h) is h + h tanh(h), which needs no division.
    """
    gain = scale * jax.lax.rsqrt(var + EPSILON)
    share = 0.5 if silu and not textbook.value else 1
    h = widen(x) * per_channel(gain * share, x) + per_channel((bias - mean * gain) * share, x)
    if silu and textbook.value:
        return h * jax.lax.logistic(h)
    return (h + h * jnp.tanh(h) if silu else h).astype(x.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def batch_norm(
    x: Array, scale: Array, bias: Array, silu: bool, synchronised: bool
) -> tuple[Array, Array, Array]:
    """`normalise` by the batch's `moments`, which are returned too and carry no gradient.

    The custom gradient keeps only `x` for the backward pass, and needs one collective.
    """
    mean, var = moments(x, synchronised)
    return normalise(x, mean, var, scale, bias, silu), mean, var


def _forward(
    x: Array, scale: Array, bias: Array, silu: bool, synchronised: bool
) -> tuple[tuple[Array, Array, Array], tuple[Array, ...]]:
    y, mean, var = batch_norm(x, scale, bias, silu, synchronised)
    return (y, mean, var), (x, mean, var, scale, bias)


@partial(jax.jit, static_argnums=(0, 1))
def _backward(
    silu: bool, synchronised: bool, saved: tuple[Array, ...], cotangents: tuple[Array, ...]
) -> tuple[Array, Array, Array]:
    x, mean, var, scale, bias = saved
    inverse_std = jax.lax.rsqrt(var + EPSILON)
    gain, wide, dz = scale * inverse_std, widen(x), widen(cotangents[0])
    # No term here is one that `normalise` or another line has too: XLA would store it whole.
    if silu:
        h = (wide - per_channel(mean, x)) * per_channel(gain / 2, x) + per_channel(bias / 2, x)
        t = jnp.tanh(h)
        dz = dz * (0.5 + 0.5 * t) * (1 + h * (1 - t))
    dbias = _channel_sums(dz)
    dscale = (_channel_sums(dz * wide) - mean * dbias) * inverse_std
    # The parameters' gradients stay per device: the step sums them with all the others.
    slope, shift = _means((dscale * inverse_std, dbias), x, synchronised)
    dx = dz - wide * per_channel(slope, x) + per_channel(mean * slope - shift, x)
    dx = dx * per_channel(gain, x)
    return dx.astype(x.dtype), dscale.astype(scale.dtype), dbias.astype(bias.dtype)


batch_norm.defvjp(_forward, _backward)
