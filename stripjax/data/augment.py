"""Mosaic, affine, colour and flips, as one resampling of four source images.

A point passes through four frames: its source's pixels; its tile, which is that source fitted to
the output size and changed by SSIE; the mosaic's canvas, twice the output size; and the output.
Only the output is ever built: each of its pixels is traced back to a source.
"""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from stripjax import boxes as geometry
from stripjax.data import affine
from stripjax.data.colour import equalise, scale_hsv
from stripjax.data.images import FILL
from stripjax.data.order import TILES, Plan
from stripjax.data.sources import Source
from stripjax.data.ssie import SSIE, Variant, draw_variant
from stripjax.ops.control import choose, map_rows
from stripjax.ops.sampling import sample_bilinear

# What a box needs, after clipping, to remain a target. One that was thin all along needs only half
# of its own side and twice its own aspect.
MIN_SIDE, MAX_ASPECT, MIN_VISIBLE = 2, 100, 0.1
_SCALED_BY_STRENGTH = ("mixup", "scale", "translate", "rotate", "hue", "saturation", "value")


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The `augment` section of a config, and the output's (height, width)."""

    shape: tuple[int, int]
    mosaic: float
    mixup: float
    calm_share: float
    scale: float
    translate: float
    rotate: float
    hue: float
    saturation: float
    value: float
    flip_horizontal: float
    flip_vertical: float
    transpose: float
    ssie: SSIE

    @classmethod
    def from_config(cls, section: Any, shape: tuple[int, int]) -> "Augmentation":
        values = {**section, "ssie": SSIE(**section["ssie"])}
        strength = values.pop("strength")
        return cls(shape, **values | {key: strength * values[key] for key in _SCALED_BY_STRENGTH})


class Batch(NamedTuple):
    images: Any  # (B, H, W, C) uint8
    boxes: Any  # (B, slots, 4) in pixels
    labels: Any  # (B, slots)
    valid: Any  # (B, slots)


class _Layout(NamedTuple):
    """One output's geometry. Per-tile arrays run top left, top right, bottom left, bottom right."""

    meeting: Array  # (2,) where the tiles meet on the canvas
    windows: Array  # (TILES, 4) the part of the canvas that each tile shows
    origins: Array  # (TILES, 2) each tile's corner on the canvas
    to_canvas: Array  # (TILES, 3, 3) from source pixels
    to_output: Array  # (3, 3) from the canvas


def augment(settings: Augmentation, sources: Source, plan: Plan) -> Batch:
    """Makes a batch from sources with leading axes (B, TILES)."""
    return map_rows(partial(_augment_one, settings), sources, plan)


def _augment_one(settings: Augmentation, sources: Source, plan: Plan) -> Batch:
    key = jax.random.wrap_key_data(plan.key, impl="threefry2x32")
    view = _view(settings, sources, plan, key)
    if settings.mixup:
        key = jax.random.fold_in(key, 2)
        draws = jax.random.uniform(jax.random.fold_in(key, 2), (2,), jnp.float32)
        mixed = (draws[0] < settings.mixup) & ~plan.calm
        # The second view has the same four sources, and another of them leads.
        sources, indices, variants = jax.tree.map(
            lambda array: array[::-1], (sources, plan.indices, plan.variants)
        )
        other = choose(
            mixed,
            lambda: _view(
                settings, sources, plan._replace(indices=indices, variants=variants), key
            ),
            lambda: jax.tree.map(jnp.zeros_like, view),
        )
        image = view.images + mixed * (0.4 + 0.2 * draws[1]) * (other.images - view.images)
        view = Batch(image, *map(jnp.concatenate, zip(view[1:], other[1:], strict=True)))
    return view._replace(images=jnp.round(view.images).astype(jnp.uint8))


def _view(settings: Augmentation, sources: Source, plan: Plan, key: Array) -> Batch:
    """One output, with its pixels not yet rounded."""
    draw_key, noise_key = jax.random.split(key)
    draws = jax.random.uniform(draw_key, (14,), jnp.float32)
    mosaic = (draws[0] < settings.mosaic) & ~plan.calm
    transposed = (draws[13] < settings.transpose) & ~plan.calm
    # The planned image takes a random quadrant; without a mosaic it takes the last, alone.
    order = (jnp.arange(TILES) + jnp.where(mosaic, (draws[1] * TILES).astype(int), 1)) % TILES
    sources = jax.tree.map(lambda array: array[order], sources)

    frame = jnp.array(settings.shape[::-1], jnp.float32)
    sizes = jnp.round(sources.size * (frame[None] / sources.size).min(1, keepdims=True))
    to_tile = jax.vmap(affine.stretch)(sizes / sources.size)
    variants = None
    if settings.ssie.copies:
        draw = partial(draw_variant, settings.ssie, plan.seed)
        variants = jax.vmap(draw)(plan.indices[order], plan.variants[order], sizes)
        to_tile = jax.vmap(affine.chain)(to_tile, variants.matrix)
        if settings.ssie.equalise:
            flat = jax.vmap(equalise)(sources.image, sources.size)
            chosen = variants.equalised[:, None, None, None]
            sources = sources._replace(image=jnp.where(chosen, flat, sources.image))

    # A calm view is framed as in inference. Otherwise a frame with no grey in it means a zoom, and
    # the network draws its boxes too large.
    placing = draws[2:10].at[2:6].set(jnp.where(plan.calm, 0.5, draws[4:8]))
    layout = _lay_out(settings, mosaic, transposed, placing, sizes, to_tile)
    image = _render(settings.shape, sources, layout, variants, noise_key)
    spread = jnp.array([settings.hue, settings.saturation, settings.value], jnp.float32)
    image = scale_hsv(image, 1 + spread * (2 * draws[10:13] - 1))
    boxes, valid = _move_boxes(frame, sources, layout, variants)
    return Batch(image, boxes, sources.labels.ravel(), valid)


def _lay_out(
    settings: Augmentation,
    mosaic: Array,
    transposed: Array,
    draws: Array,
    sizes: Array,
    to_tile: Array,
) -> _Layout:
    frame = jnp.array(settings.shape[::-1], jnp.float32)
    meeting = jnp.floor(jnp.where(mosaic, frame * (0.5 + draws[:2]), frame - sizes[-1] / 2))
    origins = meeting[None] - sizes * jnp.array([[1, 1], [0, 1], [1, 0], [0, 0]])
    shown = mosaic | (jnp.arange(TILES) == TILES - 1)
    windows = geometry.from_corner_sizes(jnp.concatenate([origins, sizes * shown[:, None]], 1))
    windows = geometry.clip(windows, jnp.concatenate([0 * frame, 2 * frame]))

    signed = 2 * draws[2:6] - 1
    flipped = draws[6:] < jnp.array([settings.flip_horizontal, settings.flip_vertical])
    to_output = affine.chain(
        affine.shift(-frame),
        affine.stretch(jnp.full(2, 1 + settings.scale * signed[0])),
        affine.turn(settings.rotate * signed[1]),
        affine.transpose(transposed),
        affine.shift(settings.translate * signed[2:] * frame),
        affine.stretch(jnp.where(flipped, -1, 1)),
        affine.shift(frame / 2),
    )
    to_canvas = jax.vmap(affine.chain)(to_tile, jax.vmap(affine.shift)(origins))
    return _Layout(meeting, windows, origins, to_canvas, to_output)


def _holes(layout: _Layout, variants: Variant) -> Array:
    """Each tile's cut-out box on the canvas."""
    return variants.hole + jnp.tile(layout.origins, 2)


def _render(
    shape: tuple[int, int], sources: Source, layout: _Layout, variants: Variant | None, key: Array
) -> Array:
    def apply(m: Any, x: Array, y: Array) -> tuple[Array, Array]:
        return m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]

    def within(box: Any, x: Array, y: Array) -> Array:
        return (x >= box[0]) & (y >= box[1]) & (x < box[2]) & (y < box[3])

    rows, columns = jnp.indices(shape, jnp.float32) + 0.5
    x, y = apply(affine.invert(layout.to_output).ravel(), columns, rows)
    tile = (x >= layout.meeting[0]).astype(jnp.int32) + 2 * (y >= layout.meeting[1])

    def per_pixel(per_tile: Array) -> list[Array]:
        """Each column of a (TILES, ...) table, as the value of each pixel's tile."""
        table = per_tile.reshape(TILES, -1)
        return [lax.select_n(tile, *(jnp.full(shape, v) for v in column)) for column in table.T]

    u, v = apply(per_pixel(jax.vmap(affine.invert)(layout.to_canvas)[:, :2]), x, y)
    width, height = per_pixel(sources.size)
    shown = within(per_pixel(layout.windows), x, y) & within((0, 0, width, height), u, v)
    _, stored_height, stored_width, channels = sources.image.shape
    places = (
        (jnp.clip(v - 0.5, 0, height - 1) + tile * stored_height)[None],
        jnp.clip(u - 0.5, 0, width - 1)[None],
    )
    # Nothing that is fused with a gather is vectorised on a CPU.
    apart, stacked = lax.optimization_barrier, sources.image.reshape(1, -1, stored_width, channels)
    image = apart(sample_bilinear(stacked, *apart(places)))[0]
    if variants is not None:
        gain, noise = per_pixel(jnp.stack([variants.gain, variants.noise], axis=1))
        grain = noise * jax.random.normal(key, shape, jnp.float32)
        image = jnp.clip(image * gain[..., None] + grain[..., None], 0, 255)
        shown &= ~within(per_pixel(_holes(layout, variants)), x, y)
    return jnp.where(shown[..., None], image, FILL)


def _move_boxes(
    frame: Array, sources: Source, layout: _Layout, variants: Variant | None
) -> tuple[Array, Array]:
    whole = jax.vmap(geometry.transform)(sources.boxes, layout.to_canvas)
    shown = geometry.clip(whole, layout.windows[:, None])
    valid = sources.valid & (geometry.area(shown) > 0)
    if variants is not None:
        hidden = geometry.area(geometry.clip(shown, _holes(layout, variants)[:, None]))
        valid &= hidden < (1 - MIN_VISIBLE) * geometry.area(shown)
    whole, shown = (geometry.transform(b.reshape(-1, 4), layout.to_output) for b in (whole, shown))
    boxes = geometry.clip(shown, jnp.concatenate([0 * frame, frame]))
    (short, long), (own_short, own_long) = (
        (sizes.min(1), sizes.max(1)) for sizes in map(geometry.sizes, (boxes, whole))
    )
    valid = valid.ravel() & (short > jnp.minimum(MIN_SIDE, own_short / 2))
    valid &= (long < MAX_ASPECT * short) | (long * own_short < 2 * own_long * short)
    valid &= geometry.area(boxes) > MIN_VISIBLE * geometry.area(whole)
    return jnp.where(valid[:, None], boxes, 0), valid
