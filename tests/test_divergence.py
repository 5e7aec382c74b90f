"""Non-finite steps, and running out of memory."""

import dataclasses
from types import SimpleNamespace

import flax.linen as nn
import gradients as worker
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from helpers import Small, history, results, tiny_config, train_small
from processes import train_words
from safetensors.numpy import load_file

from stripjax import TrainingError
from stripjax.training.parallel import Parallel
from stripjax.training.step import Step


class Fragile(nn.Module):
    """A white first pixel spoils one part of the step, and nothing else."""

    part: str

    @nn.compact
    def __call__(self, images, train=False):
        spoilt = (images[:, 0, 0] == 1).any()
        weight = self.param("weight", nn.initializers.ones, ())
        tally = self.variable("batch_stats", "tally", jnp.zeros, ())
        levels = Small(2)(images, train)
        if self.part == "loss":
            return [level + jnp.where(spoilt, jnp.nan, 0) for level in levels]
        if self.part == "gradient":  # the root of 0 is finite, and its slope is not
            return [level + jnp.sqrt(weight - spoilt) for level in levels]
        tally.value = jax.lax.psum(jnp.where(spoilt, jnp.inf, 1.0), "batch") if train else 0.0
        return levels


@pytest.mark.parametrize(
    ("part", "mode"), [("loss", "jit"), ("gradient", "pmap"), ("statistics", "jit")]
)
def test_one_devices_fault_changes_nothing_on_any(brief, part, mode):
    brief.optimiser.nominal_batch, brief.optimiser.warmup_min_steps = 16, 0
    setup, state = worker.build(brief, Fragile(part))
    state = jax.tree.map(lambda array: np.asarray(array, array.dtype), state)
    clean = jax.device_get(
        jax.jit(setup.pipeline.finish)(setup.pipeline.store(), setup.order.plan(0))
    )
    spoilt = clean._replace(images=clean.images.copy())
    spoilt.images[-1, 0, 0] = 255
    step = Parallel(
        dataclasses.replace(setup.step, finish_batch=lambda _, b: b), mode, jax.devices()
    )

    state = step.replicate(state)
    for pending in (0, 1):  # when the step would only accumulate, and when it would update
        before = jax.tree.map(np.array, state)
        assert before.optimiser.pending_batches == pending
        state, outcome = step(state, (), spoilt)
        assert not outcome.applied
        assert np.isfinite(outcome.terms).all() == (part != "loss")
        wanted = jax.tree.leaves(before._replace(step=before.step + 1))
        for old, new in zip(wanted, jax.tree.leaves(state), strict=True):
            for shard in new.addressable_shards:
                np.testing.assert_array_equal(shard.data, old)
        state, outcome = step(state, (), clean)
        assert outcome.applied
    assert state.optimiser.updates == 1


@pytest.fixture
def spoil(monkeypatch):
    """Makes the gradients of the given steps NaN."""
    gradients = Step.gradients

    def at(steps):
        def spoilt(self, state, batch):
            factor = jnp.where(jnp.isin(state.step, jnp.array(steps)), jnp.nan, 1)
            found, *rest = gradients(self, state, batch)
            return jax.tree.map(lambda array: array * factor, found), *rest

        monkeypatch.setattr(Step, "gradients", spoilt)

    return at


def test_skipped_steps_are_counted_and_reported(brief, tmp_path, spoil, capsys):
    spoil([2, 3, 5, 17])
    brief.max_skipped = 2
    train_small(brief, tmp_path)
    assert [row["skipped_steps"] for row in history(tmp_path)] == [3, 0, 1, 0]
    assert all(np.isfinite(row["loss"]) for row in history(tmp_path))
    assert results(tmp_path)["skipped_steps"] == 4
    assert "skipped 3 non-finite step(s)" in capsys.readouterr().err
    assert "4 step(s) were skipped" in (tmp_path / "report.html").read_text()


def test_a_run_of_skipped_steps_stops_training(brief, tmp_path, spoil):
    spoil([14, 15, 16])
    brief.max_skipped = 2
    with pytest.raises(TrainingError, match=r"diverged in epoch 3: .* not finite 3 time"):
        train_small(brief, tmp_path)
    assert len(history(tmp_path)) == 2
    assert all(np.isfinite(a).all() for a in load_file(tmp_path / "model.safetensors").values())


def test_a_wild_learning_rate_saves_nothing(brief, tmp_path):
    brief.optimiser.learning_rate = 1e38
    with pytest.raises(
        TrainingError, match=r"diverged in epoch \d.*lower optimiser\.learning_rate"
    ):
        train_small(brief, tmp_path)
    for path in tmp_path.glob("model.safetensors"):
        assert all(np.isfinite(array).all() for array in load_file(path).values())


@pytest.mark.usefixtures("optimised")
def test_a_step_too_large_is_refused_before_it_runs(run, steel, tmp_path, command, monkeypatch):
    config = tiny_config(steel)
    config.data.pipeline = "resident"
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2_000_000))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))
    status, _, said = command(*train_words(config, tmp_path))
    assert status == 1
    assert said.splitlines()[-1].startswith("stripjax: out of device memory: a step needs")
    assert "--config.data.pipeline=tfdata" in said


def exhaust_memory(*_):
    jnp.ones(2**47, jnp.float32).block_until_ready()


def test_xlas_own_failure_becomes_advice(brief, run, tmp_path, command, monkeypatch):
    monkeypatch.setattr(Parallel, "__call__", exhaust_memory)
    with pytest.raises(TrainingError, match=r"^out of device memory\. Try --config.batch_size=4 "):
        train_small(brief, tmp_path)
    monkeypatch.setattr("jax.device_get", exhaust_memory)
    status, _, said = command("predict", run, brief.data.path)
    assert (status, said.count("\n")) == (1, 1)
    assert "out of device memory" in said
