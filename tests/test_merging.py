"""Box voting and flip merging."""

import json

import jax
import numpy as np
import pytest
import torch
from helpers import random_boxes

from stripjax import Detector
from stripjax.data.images import read_image
from stripjax.inference.flips import merged, mirrored
from stripjax.ops.nms import nms
from stripjax.twin.detect import suppress

voting = jax.jit(nms, static_argnums=(3, 4, 5))


def test_neighbours_move_a_box_and_a_lonely_one_loses_its_lead():
    boxes = np.array([[[0, 0, 40, 40], [0, 0, 40, 30], [0, 0, 40, 19], [50, 50, 90, 90]]], float)
    scores = np.array([[[0.6], [0.4], [0.1], [0.7]]])
    kept = voting(boxes, scores, 0.3, 0.6, 4, 2)
    # The second has an IoU of 3/4 with the first, so half its score counts. The third has no say.
    np.testing.assert_allclose(kept.boxes[0, :2], [boxes[0, 3], [0, 0, 40, 37.5]], 1e-6)
    np.testing.assert_allclose(kept.scores[0], np.sqrt([0.7 * 0.35, 0.6 * 0.4, 0, 0]), 1e-6)
    scores[0, 1] = 0.59
    np.testing.assert_allclose(voting(boxes, scores, 0.3, 0.6, 4, 2).boxes[0, 1], boxes[0, 3])


def test_a_box_too_small_for_many_cells_keeps_its_score_alone():
    kept = voting(np.array([[[0, 0, 9, 12.0]]]), np.full((1, 1, 1), 0.5), 0.3, 0.5, 1, 8)
    assert kept.scores[0, 0] == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(3))
def test_voting_agrees_with_the_twin_and_a_threshold_only_filters(seed, float64):
    rng = np.random.default_rng(seed)
    boxes = (random_boxes(rng, 12, 300, 200)[:, None] + rng.normal(0, 2, (12, 10, 4))).reshape(
        2, -1, 4
    )
    scores = rng.random((2, 60, 3)) ** 3
    low, high = (jax.device_get(voting(boxes, scores, bar, 0.5, 180, 8)) for bar in (0.01, 0.3))
    for i, found in enumerate(
        suppress(torch.tensor(boxes), torch.tensor(scores), 0.3, 0.5, 180, 8)
    ):
        count = len(found["scores"])
        assert 0 < count == (high.scores[i] > 0).sum() == (low.scores[i] > 0.3).sum()
        for kept in (low, high):
            for name, column in kept._asdict().items():
                np.testing.assert_allclose(column[i, :count], found[name], atol=1e-9)


@pytest.mark.parametrize("anchors", [(), (3,)])
def test_a_network_that_treats_mirror_images_alike_gains_nothing(anchors):
    canvases = np.random.default_rng(0).random((2, 64, 96, 1), np.float32)
    views, levels, boxes, scores = np.asarray(mirrored(canvases))[..., 0], [], [], []
    for stride in (8, 16, 32):
        means = views.reshape(8, 64 // stride, stride, -1, stride).mean((2, 4))
        centres = (np.indices(means.shape)[:0:-1].transpose(1, 2, 3, 0) + 0.5) * stride
        sizes = means[..., None, None] * np.arange(1, 1 + np.prod(anchors))[:, None]
        corners = np.concatenate([centres[..., None, :] + sign * sizes for sign in (-1, 1)], -1)
        levels.append(np.zeros((*means.shape, *anchors, 7)))
        boxes.append(corners.reshape(8, -1, 4))
        scores.append(sizes.reshape(8, -1, 1) / 3)
    boxes, scores = (np.concatenate(parts, 1, dtype=np.float32) for parts in (boxes, scores))
    for ours, plain in zip(merged(boxes, scores, levels, (96, 64)), (boxes, scores), strict=True):
        np.testing.assert_allclose(ours, plain[:2], atol=1e-4)


def test_flips_in_python_and_in_the_commands(run, steel, command):
    path = next(steel.rglob("patches*.png"))
    image = read_image(path)[16:112]  # fills the canvas evenly
    detector = Detector.load(run, flips=True)
    found, turned = detector([image, image[::-1, ::-1]], 0.01)
    assert len(found.scores)
    np.testing.assert_allclose(found.scores, turned.scores, rtol=1e-3)
    np.testing.assert_allclose(
        found.boxes, (128, 96) * 2 - turned.boxes[:, [2, 3, 0, 1]], atol=0.01
    )

    _, out, _ = command("predict", run, path, path.parent, "--flips", "--threshold=0.01", "--json")
    first = json.loads(out)["images"][0]["detections"][0]
    assert first["score"] == pytest.approx(detector([path, path], 0.01)[0].scores[0], abs=1e-4)
    plain, flipped = (
        json.loads(command("eval", run, "--data", steel, "--json", *flag)[1])
        for flag in ([], ["--flips"])
    )
    assert ("flips" in plain, flipped["flips"]) == (False, True)
    assert 0.1 < flipped["map50"] != plain["map50"]
    status, _, err = command("eval", "--predictions", path, "--data", steel, "--flips")
    assert (status, "--flips: needs a model" in err) == (2, True)
