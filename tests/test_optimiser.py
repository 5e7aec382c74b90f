"""The optimiser against YOLOv5's recipe, followed batch by batch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_boxes, sample

from stripjax import load_config
from stripjax.nn.conv import DeformableConv
from stripjax.ops import control
from stripjax.training.anchors import fit_anchors
from stripjax.training.optimiser import Optimiser
from stripjax.training.vectors import pack, unpack

ANCHORS = np.array(load_config("base").anchors.sizes, float)


def recipe(weights, gradients, statistics, batch_size, epochs, steps):
    """Yields the weights and their average after each batch."""
    warmup = max(3 * steps, 100)
    decay = 0.0005 * batch_size * max(1, round(64 / batch_size)) / 64
    weights = {**weights, "mean": np.zeros(3)}
    ema, velocity = dict(weights), dict.fromkeys(gradients[0], 0)
    pending, updates = [], 0

    def scheduled(epoch):
        return 0.01 * (0.99 * (1 - epoch / epochs) + 0.01)

    for step, gradient in enumerate(gradients):
        epoch = step // steps
        if step <= warmup:
            span = [0, warmup]
            rates = {
                name: np.interp(step, span, [0.1 if name == "bias" else 0, scheduled(epoch)])
                for name in gradient
            }
            momentum = np.interp(step, span, [0.8, 0.937])
            accumulation = max(1, round(np.interp(step, span, [1, 64 / batch_size])))
        elif step % steps == 0:
            rates = dict.fromkeys(gradient, scheduled(epoch - 1))
        weights["mean"] = statistics[step]
        pending.append(gradient)
        if len(pending) >= accumulation:
            total = {name: sum(g[name] for g in pending) for name in gradient}
            norm = math.sqrt(sum((g**2).sum() for g in total.values()))
            for name, g in total.items():
                g = g * min(1, 10 / norm) + (name not in ("bias", "scale")) * decay * weights[name]
                velocity[name] = momentum * velocity[name] + g
                weights[name] = weights[name] - rates[name] * (g + momentum * velocity[name])
            pending, updates = [], updates + 1
            keep = 0.9999 * (1 - math.exp(-updates / 2000))
            ema = {name: keep * ema[name] + (1 - keep) * weights[name] for name in ema}
        yield weights, ema


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("batch_size", "steps", "cpu"), [(16, 40, True), (24, 23, False), (128, 23, True)]
)
def test_weights_and_average_after_every_batch(batch_size, steps, cpu, monkeypatch):
    monkeypatch.setattr(control, "on_cpu", lambda: cpu)
    rng, epochs = np.random.default_rng(0), 7
    names = ("kernel", "bias", "scale", "weights")
    start = {name: rng.normal(size=3) for name in names}
    # Some sums are clipped and some are not.
    gradients = [
        {n: rng.normal(0, 1 + step % 3, 3) for n in names} for step in range(epochs * steps)
    ]
    statistics = rng.normal(size=(epochs * steps, 3))
    optimiser = Optimiser(
        **load_config("base").optimiser, batch_size=batch_size, epochs=epochs, steps_per_epoch=steps
    )
    variables = {"params": start, "batch_stats": {"mean": np.zeros(3)}}
    state, update = optimiser.init(variables), jax.jit(optimiser.update)
    for step, expected in enumerate(
        recipe(start, gradients, statistics, batch_size, epochs, steps)
    ):
        variables = {**variables, "batch_stats": {"mean": statistics[step]}}
        variables, state = update(step, pack({"params": gradients[step]}), variables, state)
        ema = unpack(jax.device_get(state.ema), variables)
        for ours, wanted in zip((variables, ema), expected, strict=True):
            for name, array in (ours["params"] | ours["batch_stats"]).items():
                np.testing.assert_allclose(array, wanted[name], atol=1e-6, err_msg=f"{step=}")


def test_only_the_deformable_offsets_learn_at_a_tenth_of_the_rate():
    shapes = jax.eval_shape(
        lambda: DeformableConv(2).init(jax.random.key(0), jnp.zeros((1, 4, 4, 1)), False)
    )
    variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    gradients = pack({"params": jax.tree.map(np.ones_like, variables["params"])})
    optimiser = Optimiser(
        **load_config("base").optimiser, batch_size=64, epochs=9, steps_per_epoch=9
    )
    moved, _ = optimiser.update(jnp.array(50), gradients, variables, optimiser.init(variables))
    params = moved["params"]
    assert params["kernel"].max() < 0
    np.testing.assert_allclose(params["offsets"]["kernel"], params["kernel"].max() / 10, 1e-5)
    np.testing.assert_allclose(params["offsets"]["bias"], params["norm"]["bias"].max() / 10, 1e-5)


def test_anchors_that_cover_the_boxes_are_kept():
    samples = [sample(random_boxes(np.random.default_rng(0), 50), [0] * 50)]
    anchors, coverage = fit_anchors(samples, (320, 320), ANCHORS, 4, seed=0)
    np.testing.assert_array_equal(anchors, ANCHORS)
    assert coverage == 1


@pytest.mark.parametrize("distinct", [1, 60])
def test_anchors_are_fitted_to_long_scratches_at_the_training_size(distinct):
    sizes = np.random.default_rng(0).uniform((2, 200), (4, 300), (distinct, 2))
    samples = [sample([0, 0, *size], [0], shape=(320, 320)) for size in sizes]
    anchors, coverage = fit_anchors(samples, (640, 640), ANCHORS, 4, seed=0)
    assert coverage == 1
    assert (np.diff(anchors.reshape(9, 2).prod(1)) >= 0).all()
    for size in 2 * sizes:
        assert any(np.allclose(anchor, size, rtol=0.3) for anchor in anchors.reshape(9, 2))
    np.testing.assert_array_equal(fit_anchors(samples, (640, 640), ANCHORS, 4, seed=0)[0], anchors)


def test_one_thin_box_among_hundreds_gets_an_anchor():
    boxes = [(0, 0, *size) for size in ANCHORS.reshape(-1, 2)] * 40 + [(0, 0, 2, 500)]
    samples = [sample(boxes, [0] * len(boxes), shape=(640, 640))]
    anchors, coverage = fit_anchors(samples, (640, 640), ANCHORS, 4, seed=0)
    assert coverage == 1
    assert [2, 500] in anchors.reshape(-1, 2).tolist()
