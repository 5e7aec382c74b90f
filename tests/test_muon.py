"""Muon and the schedules, against optax's."""

import jax
import numpy as np
import optax
import pytest

from stripjax import load_config
from stripjax.training.muon import orthogonalise
from stripjax.training.optimiser import Optimiser
from stripjax.training.vectors import pack

# Tall, wide, square and thin, and two of one width.
SHAPES = [(3, 3, 8, 16), (1, 1, 16, 40), (1, 1, 12, 12), (3, 3, 1, 20), (3,)]


def as_matrices(tree):
    return {
        name: layer["kernel"].reshape(-1, layer["kernel"].shape[-1]) for name, layer in tree.items()
    }


def test_updates_are_those_of_optaxs_muon_and_adam(float64):
    rng, section = np.random.default_rng(0), load_config("fast").optimiser
    section.update(learning_rate=0.01, final_fraction=0.1, weight_decay=0.2)
    section.update(schedule="cosine", warmup_min_steps=0, clip_norm=1e9, momentum=0.95)

    def draw():
        return {
            str(i): {"kernel": rng.normal(size=shape), "bias": rng.normal(size=2)}
            for i, shape in enumerate(SHAPES)
        }

    ours, variables = (
        Optimiser(**section, batch_size=8, epochs=2, steps_per_epoch=6),
        {"params": draw()},
    )
    state, update = ours.init(variables), jax.jit(ours.update)
    rate = optax.cosine_decay_schedule(0.01, 12, 0.1)
    # With a beta of 0 and the momentum made outside, optax adds no bias correction.
    muon = optax.chain(
        optax.trace(0.95, nesterov=True),
        optax.contrib.muon(rate, beta=0, weight_decay=0.2, consistent_rms=0.2),
    )
    adam = optax.adam(rate, 0.95, 0.99)
    kernels, bias = as_matrices(variables["params"]), variables["params"]["0"]["bias"]
    muon_state, adam_state, muon_update = muon.init(kernels), adam.init(bias), jax.jit(muon.update)
    for step in range(12):
        slopes = draw()
        variables, state = update(step, pack({"params": slopes}), variables, state)
        moves, muon_state = muon_update(as_matrices(slopes), muon_state, kernels)
        kernels = optax.apply_updates(kernels, moves)
        move, adam_state = adam.update(slopes["0"]["bias"], adam_state)
        bias = bias + move
    for name, matrix in as_matrices(variables["params"]).items():
        np.testing.assert_allclose(matrix, kernels[name], atol=1e-7)
    np.testing.assert_allclose(variables["params"]["0"]["bias"], bias, atol=1e-7)


@pytest.mark.parametrize("rank", [1, 5, 128])
@pytest.mark.parametrize("size", [1e-6, 10])
def test_float32_is_enough_even_for_gradients_of_low_rank(rank, size):
    rng = np.random.default_rng(rank)
    left, right = (np.linalg.qr(rng.normal(size=(side, rank)))[0] for side in (1152, 128))
    values = np.logspace(0, -4, rank)
    (step,) = jax.jit(orthogonalise)([np.float32(size * left * values @ right.T)])
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    wanted = left * values @ right.T * 0.2 * 1152**0.5
    assert np.linalg.norm(step - wanted) < 0.01 * np.linalg.norm(wanted)


def test_no_gradient_is_no_step():
    assert not orthogonalise([np.zeros((3, 3, 2, 4), np.float32)])[0].any()


def test_the_linear_schedule_falls_at_every_step_after_warm_up():
    section = load_config("fast").optimiser
    section.update(schedule="linear", learning_rate=1.0, final_fraction=0.0, warmup_min_steps=4)
    rates = Optimiser(**section, batch_size=8, epochs=2, steps_per_epoch=5).rates(np.arange(10))
    wanted = np.minimum(np.arange(10) / 4, 1) * (1 - np.arange(10) / 10)
    np.testing.assert_allclose(rates.learning_rate, wanted, atol=1e-6)
    assert (rates.accumulation == 1).all()
