"""Steel strip image enhancement: the random operations that make an image's fixed variants."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from stripjax.boxes import from_corner_sizes
from stripjax.data import affine

# The paper gives no magnitudes. These keep a defect recognisable and most of it in view.
CROP_KEEPS = (0.7, 1.0)  # of each side
TRANSLATION = (-0.1, 0.1)  # of each side
BRIGHTNESS = (0.7, 1.3)
NOISE_LEVELS = (2.0, 10.0)  # standard deviation, of 255
DEGREES = (-10.0, 10.0)
CUTOUT_SIDES = (0.1, 0.25)  # of each side


@dataclasses.dataclass(frozen=True)
class SSIE:
    """The `augment.ssie` section of a config: a count of variants, then probabilities."""

    copies: int
    crop: float
    translate: float
    brightness: float
    noise: float
    rotate: float
    mirror: float
    cutout: float
    equalise: float


class Variant(NamedTuple):
    matrix: Array  # (3, 3) from the original's pixels to the variant's
    gain: Array  # multiplies the brightness
    noise: Array  # standard deviation in grey levels
    hole: Array  # (4,) the box that is cut out, in the variant's pixels; may be empty
    equalised: Array


def draw_variant(ssie: SSIE, seed: Array, index: Array, variant: Array, size: Array) -> Variant:
    """The operations of one variant of an image of `size` (width, height); none for variant 0."""
    identity = (index * (ssie.copies + 1) + variant).astype(jnp.uint32)
    key = jax.random.wrap_key_data(jnp.stack([seed, identity]), impl="threefry2x32")
    draws = iter(jax.random.uniform(key, (20, 2), jnp.float32))

    def happens(chance: float) -> Array:
        return (next(draws)[0] < chance) & (variant > 0)

    def pair(limits: tuple[float, float]) -> Array:
        return limits[0] + (limits[1] - limits[0]) * next(draws)

    kept = jnp.where(happens(ssie.crop), pair(CROP_KEEPS), 1)
    crop_centre = (kept / 2 + next(draws) * (1 - kept)) * size
    moved = jnp.where(happens(ssie.translate), pair(TRANSLATION), 0) * size
    matrix = affine.chain(
        affine.shift(-crop_centre),
        affine.stretch(1 / kept),
        affine.shift(moved),
        affine.turn(jnp.where(happens(ssie.rotate), pair(DEGREES)[0], 0)),
        affine.stretch(jnp.where(happens(ssie.mirror), jnp.array([-1, 1]), 1)),
        affine.shift(size / 2),
    )
    hole = jnp.where(happens(ssie.cutout), pair(CUTOUT_SIDES), 0) * size
    return Variant(
        matrix,
        gain=jnp.where(happens(ssie.brightness), pair(BRIGHTNESS)[0], 1),
        noise=jnp.where(happens(ssie.noise), pair(NOISE_LEVELS)[0], 0),
        hole=from_corner_sizes(jnp.concatenate([next(draws) * (size - hole), hole])),
        equalised=happens(ssie.equalise),
    )
