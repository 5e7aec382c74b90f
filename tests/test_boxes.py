"""Seeded properties of the box geometry, under NumPy and JAX."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_boxes
from pycocotools import mask

from stripjax import boxes as geometry
from stripjax.data import affine


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_iou_equals_pycocotools(rng, array):
    a, b = rng.uniform(1, 50, (30, 4)), rng.uniform(1, 50, (20, 4))
    ours = geometry.iou(
        geometry.from_corner_sizes(array(a))[:, None], geometry.from_corner_sizes(array(b))[None]
    )
    np.testing.assert_allclose(ours, mask.iou(a, b, [0] * 20), atol=1e-5)


def test_iou_of_empty_boxes_is_zero():
    assert geometry.iou(np.zeros(4), np.zeros(4)) == 0


def test_centres_and_sizes_rebuild_the_box(rng):
    boxes = random_boxes(rng, 20)
    rebuilt = geometry.from_centres(geometry.centres(boxes), geometry.sizes(boxes))
    np.testing.assert_allclose(rebuilt, boxes)


def test_clipping_keeps_exactly_the_pixels_in_the_window(rng):
    window = (20, 10, 70, 50)
    for box in random_boxes(rng, 30).astype(int):
        painted = np.zeros((80, 100))
        painted[box[1] : box[3], box[0] : box[2]] = 1
        assert geometry.area(geometry.clip(box, window)) == painted[10:50, 20:70].sum()


def test_a_transformed_box_is_the_hull_of_its_corners(rng):
    matrix = np.vstack([rng.normal(size=(2, 3)), (0, 0, 1)])
    boxes = random_boxes(rng, 10)
    for (x1, y1, x2, y2), moved in zip(boxes, geometry.transform(boxes, matrix), strict=True):
        corners = np.array([matrix @ (x, y, 1) for x in (x1, x2) for y in (y1, y2)])[:, :2]
        np.testing.assert_allclose(moved, [*corners.min(0), *corners.max(0)])


def test_affine_maps_chain_in_order_and_invert(rng):
    steps = [
        affine.shift(rng.normal(size=2)),
        affine.turn(rng.uniform(-180, 180)),
        affine.stretch(rng.uniform(0.5, 2, 2)),
    ]
    chained = affine.chain(*steps)
    np.testing.assert_allclose(chained, np.linalg.multi_dot(steps[::-1]), atol=1e-6)
    np.testing.assert_allclose(affine.invert(chained), np.linalg.inv(chained), atol=1e-5)
