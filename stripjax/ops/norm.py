"""Batch normalisation and SiLU as one operation."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from stripjax.ops.collectives import device_count, sum_over_devices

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
    both = jnp.stack(sums)
    both = (sum_over_devices(both) if synchronised else both) / sample_count(x, synchronised)
    return both[0], both[1]


def moments(x: Array, synchronised: bool) -> tuple[Array, Array]:
    """Each channel's mean and biased variance."""
    x = widen(x)
    mean, square = _means((_channel_sums(x), _channel_sums(x * x)), x, synchronised)
    return mean, jnp.maximum(square - mean * mean, 0)


def normalise(x: Array, mean: Array, var: Array, scale: Array, bias: Array, silu: bool) -> Array:
    """Normalises by the given statistics, then applies SiLU if asked."""
    gain = scale * jax.lax.rsqrt(var + EPSILON)
    z = widen(x) * per_channel(gain, x) + per_channel(bias - mean * gain, x)
    return (jax.nn.silu(z) if silu else z).astype(x.dtype)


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


def _backward(
    silu: bool, synchronised: bool, saved: tuple[Array, ...], cotangents: tuple[Array, ...]
) -> tuple[Array, Array, Array]:
    x, mean, var, scale, bias = saved
    inverse_std = jax.lax.rsqrt(var + EPSILON)
    unit = (widen(x) - per_channel(mean, x)) * per_channel(inverse_std, x)
    dz = widen(cotangents[0])
    if silu:
        z = unit * per_channel(scale, x) + per_channel(bias, x)
        gate = jax.nn.sigmoid(z)
        dz = dz * gate * (1 + z * (1 - gate))
    dscale, dbias = _channel_sums(dz * unit), _channel_sums(dz)
    # The parameters' gradients stay per device: the step sums them with all the others.
    slope, shift = _means((dscale, dbias), x, synchronised)
    dx = dz - per_channel(shift, x) - unit * per_channel(slope, x)
    dx = dx * per_channel(scale * inverse_std, x)
    return dx.astype(x.dtype), dscale.astype(scale.dtype), dbias.astype(bias.dtype)


batch_norm.defvjp(_forward, _backward)
