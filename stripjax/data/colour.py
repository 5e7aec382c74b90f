"""Changes of colour and contrast, on (H, W, 1 or 3) images with values from 0 to 255."""

import jax.numpy as jnp
from jax import Array


def scale_hsv(image: Array, gains: Array) -> Array:
    """Multiplies hue, saturation and value by `gains`. Hue wraps; the others saturate."""
    value = image.max(-1, keepdims=True)
    new_value = jnp.minimum(value * gains[2], 255)
    if image.shape[-1] == 1:
        return new_value
    red, green, blue = jnp.split(image, 3, axis=-1)
    chroma = value - image.min(-1, keepdims=True)
    span = jnp.maximum(chroma, 1e-6)
    # Not `value == red`: XLA may compute the image twice, and round the two differently.
    sixths = jnp.where(
        red >= jnp.maximum(green, blue),
        (green - blue) / span,
        jnp.where(green >= blue, 2 + (blue - red) / span, 4 + (red - green) / span),
    )
    saturation = jnp.minimum(chroma / jnp.maximum(value, 1e-6) * gains[1], 1)
    phase = (sixths % 6 * gains[0] + jnp.array([[[5, 3, 1]]])) % 6
    return new_value * (1 - saturation * jnp.clip(jnp.minimum(phase, 4 - phase), 0, 1))


def equalise(image: Array, size: Array) -> Array:
    """Flattens the histogram of the uint8 picture in the top left `size` (width, height)."""
    rows, columns, _ = jnp.indices(image.shape)
    inside = (columns < size[0]) & (rows < size[1])
    levels = image.astype(jnp.int32)
    below = jnp.bincount(levels.ravel(), inside.ravel().astype(jnp.int32), length=256).cumsum()
    return jnp.round(below / below[-1] * 255).astype(jnp.uint8)[levels]
