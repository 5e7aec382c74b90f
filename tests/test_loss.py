"""The loss against YOLOv5's recipe, followed claim by claim."""

import math

import jax
import loops
import numpy as np
import pytest
from helpers import random_boxes
from scipy.special import expit

from stripjax.data.augment import Batch
from stripjax.training.loss import AnchorLoss

pytestmark = pytest.mark.usefixtures("float64")

HEIGHT, WIDTH = 64, 96
ANCHORS = np.array(
    [[[4, 6], [8, 5], [12, 20]], [[10, 30], [25, 12], [30, 30]], [[60, 50]] * 3], float
)
SETTINGS = AnchorLoss(box=0.05, objectness=1.0, classes=0.5, max_ratio=4.0)


def claimed_cells(x, y, width, height):
    cells = [(x, y)]
    if x % 1 < 0.5 and x > 1:
        cells.append((x - 0.5, y))
    if y % 1 < 0.5 and y > 1:
        cells.append((x, y - 0.5))
    if (width - x) % 1 < 0.5 and width - x > 1:
        cells.append((x + 0.5, y))
    if (height - y) % 1 < 0.5 and height - y > 1:
        cells.append((x, y + 0.5))
    return [(min(int(a), width - 1), min(int(b), height - 1)) for a, b in cells]


def ciou(centre, size, true_centre, true_size, held):
    a = np.r_[centre - size / 2, centre + size / 2]
    b = np.r_[true_centre - true_size / 2, true_centre + true_size / 2]
    iou = loops.iou(a, b)
    diagonal = (max(a[2], b[2]) - min(a[0], b[0])) ** 2 + (max(a[3], b[3]) - min(a[1], b[1])) ** 2
    v = 4 / math.pi**2 * (math.atan2(*size) - math.atan2(*true_size)) ** 2
    return iou - math.dist(centre, true_centre) ** 2 / diagonal - held(v / (1 - iou + v)) * v


def cross_entropy(logit, target):
    return -(target * np.log(expit(logit)) + (1 - target) * np.log(expit(-logit)))


def recipe(levels, batch, held=lambda value: value):
    """The three terms. Each value that differentiation treats as constant passes through `held`."""
    classes, terms = levels[0].shape[-1] - 5, np.zeros(3)
    for outputs, anchors, stride, weight in zip(
        levels, ANCHORS, (8, 16, 32), (4, 1, 0.4), strict=True
    ):
        present, box_errors, class_errors = np.zeros(outputs.shape[:-1]), [], []
        for image, slot in np.argwhere(batch.valid):
            box = batch.boxes[image, slot] / stride
            centre, size = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
            for a, anchor in enumerate(anchors / stride):
                if max(*(size / anchor), *(anchor / size)) >= 4:
                    continue
                for x, y in claimed_cells(*centre, WIDTH // stride, HEIGHT // stride):
                    t = outputs[image, y, x, a]
                    guess = 2 * expit(t[:2]) - 0.5 + (x, y), (2 * expit(t[2:4])) ** 2 * anchor
                    quality = ciou(*guess, centre, size, held)
                    box_errors.append(1 - quality)
                    present[image, y, x, a] = max(present[image, y, x, a], held(quality))
                    truth = np.eye(classes)[batch.labels[image, slot]]
                    class_errors.append(cross_entropy(t[5:], truth).mean() * (classes > 1))
        terms[1] += weight * cross_entropy(outputs[..., 4], present).mean()
        if box_errors:
            terms += np.mean(box_errors), 0, np.mean(class_errors)
    return terms * (0.05, HEIGHT * WIDTH / 640**2, 0.5 * classes / 80)


def case(seed, classes):
    rng = np.random.default_rng(seed)
    boxes = random_boxes(rng, 3 * 8, WIDTH, HEIGHT).reshape(3, 8, 4)
    boxes[0, :5] = [
        (8, 8, 24, 24),  # centred on a cell's corner
        (12, 12, 28, 28),  # centred in a cell
        (12.5, 12, 28, 28.5),  # claims the same cells as the one before
        (0, 0, 5, 6),  # these two have no neighbour to claim beyond the edge
        (90, 59, 96, 64),
    ]
    valid = rng.random((3, 8)) < 0.7
    valid[0], valid[2] = True, False
    labels = rng.integers(classes, size=(3, 8))
    batch = Batch(np.zeros((3, HEIGHT, WIDTH, 1)), boxes * valid[..., None], labels, valid)
    levels = [rng.normal(size=(3, HEIGHT // s, WIDTH // s, 3, 5 + classes)) for s in (8, 16, 32)]
    return levels, batch


@jax.jit
def terms_and_gradient(levels, batch):
    def total(levels):
        terms = SETTINGS(levels, batch, ANCHORS)
        return terms.sum(), terms

    return jax.grad(total, has_aux=True)(levels)[::-1]


@pytest.mark.parametrize(("seed", "classes"), [(0, 4), (1, 4), (2, 4), (3, 1)])
def test_terms_and_gradient(seed, classes):
    levels, batch = case(seed, classes)
    terms, gradient = jax.device_get(terms_and_gradient(levels, batch))
    constants = []
    expected = recipe(levels, batch, lambda value: constants.append(value) or value)
    np.testing.assert_allclose(terms, expected, rtol=1e-6)

    def total(direction, step):
        replay = iter(constants)
        moved = [level + step * d for level, d in zip(levels, direction, strict=True)]
        return recipe(moved, batch, lambda _: next(replay)).sum()

    rng = np.random.default_rng(seed)
    for channel in range(5 + classes):
        direction = [rng.normal(size=x.shape) * np.eye(5 + classes)[channel] for x in levels]
        slope = (total(direction, 1e-6) - total(direction, -1e-6)) / 2e-6
        ours = sum((g * d).sum() for g, d in zip(gradient, direction, strict=True))
        assert ours == pytest.approx(slope, rel=1e-4, abs=1e-9)


def test_a_batch_without_boxes_has_only_objectness():
    levels, batch = case(0, 4)
    batch = batch._replace(boxes=0 * batch.boxes, valid=batch.valid & False)
    terms, gradient = terms_and_gradient(levels, batch)
    np.testing.assert_allclose(terms, [0, recipe(levels, batch)[1], 0])
    assert all(np.isfinite(level).all() for level in gradient)
