from functools import partial

import jax
import jax.numpy as jnp
import loops
import numpy as np
import pytest
from helpers import random_boxes
from loops import assert_same_values_and_gradients

from stripjax.ops.carafe import carafe
from stripjax.ops.conv import conv, quantise_kernel
from stripjax.ops.deform import deform_conv
from stripjax.ops.depthwise import depthwise_conv
from stripjax.ops.layout import space_to_depth, upsample_nearest
from stripjax.ops.nms import nms
from stripjax.ops.norm import batch_norm
from stripjax.ops.pooling import max_pool

pytestmark = pytest.mark.usefixtures("float64")


@pytest.fixture
def normal():
    rng = np.random.default_rng(1)
    return lambda *shape: rng.normal(size=shape)


@pytest.mark.parametrize(("stride", "height", "width"), [(1, 2, 4), (2, 5, 4)])
def test_deformable_convolution(normal, stride, height, width):
    grid = (2, -(-height // stride), -(-width // stride))
    offsets = 1.5 * normal(*grid, 18)
    offsets[0, 0, 0, :4] = -40.3, 0.2, 0.4, 55.1  # far outside, beside the many that just leave
    assert_same_values_and_gradients(
        partial(deform_conv, stride=stride),
        partial(loops.deform_conv, stride=stride),
        *(normal(2, height, width, 2), offsets, normal(*grid, 9), normal(3, 3, 2, 3)),
    )


def test_deformable_convolution_without_offsets_is_a_convolution(normal):
    x, kernel = normal(2, 6, 9, 3), normal(3, 3, 3, 4)
    ours = deform_conv(x, np.zeros((2, 3, 5, 18)), np.ones((2, 3, 5, 9)), kernel, 2)
    np.testing.assert_allclose(ours, loops.conv(x, kernel, 2, 1), atol=1e-12)


@pytest.mark.parametrize("distance", [-1e12, -9.0, 9.0, 1e12])
def test_taps_outside_an_image_do_not_read_its_neighbour_in_the_batch(distance):
    offsets = np.zeros((3, 4, 5, 18))
    offsets[..., 0::2] = distance
    ours = deform_conv(np.ones((3, 4, 5, 1)), offsets, np.ones((3, 4, 5, 9)), np.ones((3, 3, 1, 1)))
    assert not ours.any()


def test_bfloat16_keeps_fractional_offsets_on_wide_images():
    x = jnp.tile(jnp.array([0, 1], jnp.bfloat16), 200).reshape(1, 1, 400, 1)
    offsets = jnp.tile(jnp.array([[[[0, 0.25]]]], jnp.bfloat16), (1, 1, 400, 1))
    ours = deform_conv(x, offsets, jnp.ones_like(x), jnp.ones((1, 1, 1, 1)))
    assert ours.dtype == jnp.bfloat16
    assert ours[0, 0, 390:394, 0].tolist() == [0.25, 0.75, 0.25, 0.75]


@pytest.mark.parametrize(("size", "shape"), [(5, (1, 2, 3, 2)), (3, (2, 4, 1, 3))])
def test_carafe(normal, size, shape):
    logits = normal(*shape[:3], 4 * size**2)
    assert_same_values_and_gradients(carafe, loops.carafe, normal(*shape), logits)


@pytest.mark.parametrize(("height", "width"), [(7, 9), (3, 96), (2, 101)])  # 1, 2 and 3 segments
def test_carafe_on_an_image_larger_than_its_kernel(normal, height, width):
    x, logits = normal(2, height, width, 3), normal(2, height, width, 100)
    np.testing.assert_allclose(carafe(x, logits), loops.carafe(x, logits), atol=1e-12)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (3, 1), (3, 2)])
def test_convolution_pads_both_sides(normal, size, stride):
    assert_same_values_and_gradients(
        partial(conv, stride=stride),
        partial(loops.conv, stride=stride, padding=size // 2),
        *(normal(2, 4, 6, 2), normal(size, size, 2, 3)),
    )


@pytest.mark.parametrize(("size", "stride", "height"), [(1, 1, 4), (3, 2, 4), (3, 2, 5)])
def test_the_gradients_for_narrowing_and_large_convolutions(
    normal, size, stride, height, monkeypatch
):
    monkeypatch.setattr("stripjax.ops.conv._MANY_VALUES", 0)
    assert_same_values_and_gradients(
        partial(conv, stride=stride),
        partial(loops.conv, stride=stride, padding=size // 2),
        *(normal(2, height, 6, 3), normal(size, size, 3, 2)),
    )


@pytest.mark.parametrize(("height", "width"), [(4, 8), (5, 3), (1, 6)])
def test_winograd_convolution(normal, height, width, monkeypatch):
    monkeypatch.setattr("stripjax.ops.winograd.suits", lambda *_: True)
    assert_same_values_and_gradients(
        lambda *operands: conv(*operands),  # a new function, so that no earlier trace is reused
        partial(loops.conv, stride=1, padding=1),
        *(normal(2, height, width, 3), normal(3, 3, 3, 2)),
    )


@pytest.mark.parametrize(("dtype", "tiled"), [("float32", True), ("bfloat16", False)])
def test_a_wide_convolution_is_tiled_only_where_it_rounds_little(normal, dtype, tiled):
    x, kernel = jnp.asarray(normal(2, 18, 21, 64), dtype), normal(3, 3, 64, 64)
    assert ("conv_general" in str(jax.make_jaxpr(conv)(x, kernel))) != tiled
    exact = loops.conv(np.asarray(x, float), kernel, 1, 1)
    error = abs(np.asarray(jax.jit(conv)(x, kernel), float) - exact).max() / abs(exact).max()
    assert error < (1e-5 if tiled else 1e-2)


@pytest.mark.parametrize("size", [3, 5])
def test_depthwise_convolution(normal, size):
    x, kernel = normal(2, 3, 4, 2), normal(size, size, 1, 2)
    assert_same_values_and_gradients(depthwise_conv, loops.depthwise_conv, x, kernel)


@pytest.mark.parametrize(("height", "cpu"), [(14, True), (19, True), (31, False)])
def test_the_depthwise_gradient_is_a_grouped_convolutions(normal, height, cpu, monkeypatch):
    monkeypatch.setattr("stripjax.ops.depthwise.on_cpu", lambda: cpu)
    x, kernel, dy = normal(2, height, 6, 3), normal(5, 5, 1, 3), normal(2, height, 6, 3)
    grouped = partial(
        jax.lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=3,
    )
    ours, plain = (jax.vjp(form, x, kernel)[1](dy) for form in (depthwise_conv, grouped))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-11), ours, plain)


@pytest.mark.parametrize(("size", "stride"), [(5, 1), (3, 2)])
def test_max_pool(normal, size, stride):
    assert_same_values_and_gradients(
        partial(max_pool, size=size, stride=stride),
        partial(loops.max_pool, size=size, stride=stride),
        normal(1, 4, 7, 2) - 5,  # negative, so that padding with zeros would show
    )


@pytest.mark.parametrize("silu", [True, False])
def test_batch_norm(normal, silu):
    activate = loops.silu if silu else lambda x: x
    assert_same_values_and_gradients(
        lambda *arrays: batch_norm(*arrays, silu, True)[0],
        lambda *arrays: activate(loops.batch_norm(*arrays)),
        *(normal(2, 3, 4, 3) * 2 + 1, normal(3), normal(3)),
    )


def test_quantised_kernel_is_integers_times_a_scale_for_each_block(normal):
    kernel = normal(1, 1, 40, 3)
    rounded = np.asarray(quantise_kernel(kernel))
    for block in (np.s_[:32], np.s_[32:]):
        scale = abs(kernel[0, 0, block]).max(0) / 127
        np.testing.assert_allclose(
            rounded[0, 0, block] / scale, np.rint(kernel[0, 0, block] / scale)
        )
    np.testing.assert_array_equal(jax.grad(lambda k: quantise_kernel(k).sum())(kernel), 1)


def test_layouts(normal):
    x = normal(2, 4, 6, 3)
    folded = np.concatenate([x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], axis=-1)
    np.testing.assert_array_equal(space_to_depth(x), folded)
    np.testing.assert_array_equal(upsample_nearest(x, 4), x.repeat(4, 1).repeat(4, 2))


@pytest.mark.parametrize("limit", [7, 200])
@pytest.mark.parametrize("seed", range(4))
def test_nms(seed, limit):
    rng = np.random.default_rng(seed)
    boxes = random_boxes(rng, 3 * 60).reshape(3, 60, 4)
    scores = rng.random((3, 60, 3)) * np.array([1, 0.5, 0.1])[:, None, None]  # the last has none
    kept = jax.device_get(jax.jit(nms, static_argnums=(3, 4))(boxes, scores, 0.3, 0.2, limit))
    for image in range(3):
        expected = loops.nms(boxes[image], scores[image], 0.3, 0.2, limit)
        found = zip(kept.boxes[image].tolist(), kept.scores[image], kept.labels[image], strict=True)
        assert [row for row in found if row[1] > 0] == [
            (boxes[image, i].tolist(), scores[image, i, label], label) for i, label in expected
        ]


def test_nms_takes_the_first_of_equal_scores():
    boxes = np.array([[[0, 0, 9, 9], [1, 0, 10, 9], [20, 0, 29, 9]]], float)
    kept = nms(jnp.array(boxes), jnp.full((1, 3, 1), 0.5), 0.1, 0.5, 2)
    np.testing.assert_array_equal(kept.boxes, boxes[:, ::2])


def test_nms_keeps_a_box_with_no_area_only_once():
    kept = nms(jnp.zeros((1, 1, 4)), jnp.ones((1, 1, 1)), 0.1, 0.5, 3)
    assert kept.scores.tolist() == [[1, 0, 0]]
