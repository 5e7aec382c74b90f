"""The anchor-free head's decoding, assignment and loss, against plain loops and the twin."""

import dataclasses
import itertools
import math
from functools import partial

import jax
import numpy as np
import pytest
import torch
from helpers import random_boxes
from scipy.special import expit, log_softmax, softmax

from stripjax import load_config, twin
from stripjax.data.augment import Batch
from stripjax.models.free_head import Cells
from stripjax.models.head import decode
from stripjax.parity import inputs
from stripjax.training.aligned_loss import AlignedLoss

HEIGHT, WIDTH = 64, 96
LOSS = AlignedLoss(box=2, edges=0.5, classes=1, cells=5, score_power=1, iou_power=6, focus=0)


def random_levels(rng, images, classes, height=HEIGHT, width=WIDTH):
    prior = np.r_[np.tile(-0.5 * np.arange(16), 4), np.zeros(classes)]
    shapes = [(images, height // s, width // s, 64 + classes) for s in (8, 16, 32)]
    return [rng.normal(size=shape) + prior for shape in shapes]


def cells_of(levels, image):
    """Each cell's centre, stride, edge logits, box and class logits."""
    for outputs, stride in zip(levels, (8, 16, 32), strict=True):
        for row, column in itertools.product(*map(range, outputs.shape[1:3])):
            x, y = (column + 0.5) * stride, (row + 0.5) * stride
            edges = outputs[image, row, column, :64].reshape(4, 16)
            left, top, right, bottom = stride * (softmax(edges, 1) @ np.arange(16) - 0.5)
            box = x - left, y - top, x + max(right, -left), y + max(bottom, -top)
            yield (x, y), stride, edges, box, outputs[image, row, column, 64:]


def overlaps(a, b):
    """IoU and generalised IoU."""
    shared = math.prod(max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    hull = math.prod(max(a[i + 2], b[i + 2]) - min(a[i], b[i]) for i in (0, 1))
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared
    return shared / union, shared / union - (hull - union) / hull


def assignment(loss, cells, truths):
    """By cell: its box, label and target score."""
    wishes = {}
    for number, (box, label) in enumerate(truths):
        ranked = []
        for n, (centre, stride, _, found, logits) in enumerate(cells):
            if all(
                abs(2 * centre[i] - box[i] - box[i + 2]) <= max(box[i + 2] - box[i], stride)
                for i in (0, 1)
            ):
                iou = overlaps(found, box)[0]
                alignment = expit(logits[label]) ** loss.score_power * iou**loss.iou_power
                ranked.append((alignment, iou, n))
        for alignment, iou, n in sorted(ranked, reverse=True)[: loss.cells]:
            if iou > wishes.get(n, (0,))[0]:
                wishes[n] = iou, alignment, number
    targets = {}
    for n, (_, alignment, number) in wishes.items():
        ious, alignments, _ = zip(*(w for w in wishes.values() if w[2] == number), strict=True)
        targets[n] = *truths[number], alignment / max(alignments) * max(ious)
    return targets


def looped_terms(loss, levels, batch):
    box_sum = edge_sum = class_sum = total = 0
    for image, valid in enumerate(batch.valid):
        cells = list(cells_of(levels, image))
        truths = list(zip(batch.boxes[image, valid], batch.labels[image, valid], strict=True))
        targets = assignment(loss, cells, truths)
        for n, ((x, y), stride, edges, found, logits) in enumerate(cells):
            wanted = np.zeros(len(logits))
            if n in targets:
                box, label, weight = targets[n]
                wanted[label], total = weight, total + weight
                box_sum += weight * (1 - overlaps(found, box)[1])
                reaches = x - box[0], y - box[1], box[2] - x, box[3] - y
                for logs, reach in zip(log_softmax(edges, 1), reaches, strict=True):
                    edge_sum -= weight / 4 * np.interp(reach / stride + 0.5, range(16), logs)
            p = expit(logits)
            errors = -wanted * np.log(p) - (1 - wanted) * np.log(1 - p)
            class_sum += (errors * abs(p - wanted) ** loss.focus).sum()
    sums = np.array([loss.box * box_sum, loss.edges * edge_sum, loss.classes * class_sum])
    return sums / max(total, 1)


def twin_terms(loss, levels, batch):
    """The twin's terms, and their sum's gradients."""
    outputs = [torch.tensor(x, requires_grad=True) for x in levels]
    columns = np.nonzero(batch.valid)[0], batch.boxes[batch.valid], batch.labels[batch.valid]
    terms = twin.aligned_loss_terms(
        [x.permute(0, 3, 1, 2) for x in outputs],
        twin.Targets(*map(torch.tensor, columns)),
        dataclasses.asdict(loss),
    )
    terms.sum().backward()
    return terms.detach(), [x.grad for x in outputs]


def test_decoding(float64):
    levels = random_levels(np.random.default_rng(0), 2, 3)
    boxes, scores = decode(levels, None)
    *_, wanted, logits = zip(*cells_of(levels, 1), strict=True)
    np.testing.assert_allclose(boxes[1], wanted, atol=1e-9)
    np.testing.assert_allclose(scores[1], expit(logits))


@pytest.mark.parametrize(
    ("loss", "classes"),
    [(LOSS, 3), (dataclasses.replace(LOSS, focus=2, score_power=0.5, iou_power=2, cells=999), 1)],
)
def test_terms_and_gradients_with_crowded_thin_huge_and_no_boxes(loss, classes, float64):
    rng = np.random.default_rng(classes)
    ours = jax.jit(jax.value_and_grad(lambda *a: (loss(*a).sum(), loss(*a)), has_aux=True))
    for share in (0, 0.3, *[0.9] * 4):
        boxes = random_boxes(rng, 14, WIDTH, HEIGHT).reshape(2, 7, 4)
        boxes[:, 1] = boxes[:, 0] + rng.uniform(0, 2, (2, 4))
        boxes[:, 2], boxes[:, 3] = (13, 5, 15.5, 50), (0, 0, WIDTH, HEIGHT)
        valid = rng.random((2, 7)) < share
        batch = Batch(np.zeros(2), boxes, rng.integers(classes, size=(2, 7)), valid)
        levels = random_levels(rng, 2, classes)
        (_, terms), slopes = ours(levels, batch)
        np.testing.assert_allclose(terms, looped_terms(loss, levels, batch), rtol=1e-9)
        their_terms, their_slopes = twin_terms(loss, levels, batch)
        np.testing.assert_allclose(terms, their_terms, rtol=1e-9)
        for a, b in zip(slopes, their_slopes, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-10)


def test_a_box_between_cell_centres_has_a_cell_that_can_match_it():
    rng = np.random.default_rng(0)
    levels = [x.astype(np.float32) for x in random_levels(rng, 1, 1)]
    cells, (found, scores) = Cells.of(levels), decode(levels, None)
    assign = jax.jit(partial(LOSS.assign, cells, found[0], scores[0]))
    for corner in rng.uniform(0, 60, (50, 2)):
        box = np.r_[corner, corner + 3].astype(np.float32)
        chosen = np.asarray(assign(box[None], np.r_[0], np.r_[True]).scores) > 0
        reach = np.hstack([cells.centres - box[:2], box[2:] - cells.centres]) / cells.strides
        assert chosen.any()
        assert reach[chosen].min() >= -0.5


@pytest.mark.usefixtures("optimised")
def test_the_twin_agrees_in_float32_at_a_size_that_the_compiler_vectorises():
    config = load_config("base")
    config.image_size, config.batch_size = 224, 16
    (batch,), loss = inputs.random_batches(config, 6, 1), AlignedLoss(**config.anchor_free)
    levels = [np.float32(x) for x in random_levels(np.random.default_rng(0), 16, 6, 224, 224)]
    np.testing.assert_allclose(
        jax.jit(loss)(levels, batch), twin_terms(loss, levels, batch)[0], 1e-4
    )
