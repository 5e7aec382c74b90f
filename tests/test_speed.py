"""What speed depends on, and the benchmark's own workings. Nothing here is timed."""

import gzip
import json
import logging
import os
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from helpers import ROOT, history, outcome, results, train_small
from processes import before_call

from experiments.benchmark import plans, tables
from experiments.benchmark.roofline import least_work
from stripjax.data.prepare import prepare
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network
from stripjax.ops import control
from stripjax.training import validation
from stripjax.training.checkpoints import Checkpoints, saved_in
from stripjax.training.display import Display
from stripjax.training.recorder import Recorder
from stripjax.training.setup import Setup
from stripjax.training.vectors import pack, unpack


@pytest.mark.parametrize(("pipeline", "parallel"), [("resident", "jit"), ("tfdata", "pmap")])
def test_nothing_is_traced_or_compiled_once_training_has_begun(
    brief, pipeline, parallel, tmp_path, caplog, monkeypatch
):
    brief.data.pipeline, brief.parallel, counts = pipeline, parallel, []
    monkeypatch.setattr(Display, "advance", lambda *_: counts.append(len(caplog.messages)))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train_small(brief, tmp_path)
    assert len(counts) == 32
    assert counts[0] == counts[-1] > 0


def test_a_profile_holds_the_steps_and_changes_nothing(brief, undisturbed, tmp_path):
    brief.profile_steps = 2
    train_small(brief, tmp_path)
    (trace,) = tmp_path.glob("plugins/profile/*/perfetto_trace.json.gz")
    names = {
        event.get("name", "")
        for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    }
    assert any("convolution" in name for name in names)
    assert outcome(tmp_path) == outcome(undisturbed)
    assert not (undisturbed / "plugins").exists()


def test_a_slow_disk_holds_up_no_epoch_and_loses_none(brief, undisturbed, tmp_path, monkeypatch):
    writing, finished = threading.Event(), threading.Event()

    def stall():
        writing.set()
        assert finished.wait(200)

    before_call(Checkpoints, "save", 1, stall, monkeypatch.setattr)
    before_call(Recorder, "save", 2, writing.wait, monkeypatch.setattr)
    before_call(Recorder, "wait", 1, finished.set, monkeypatch.setattr)
    train_small(brief, tmp_path)
    assert [path.name for path in saved_in(tmp_path / "checkpoints")] == ["2", "1"]
    assert outcome(tmp_path) == outcome(undisturbed)


def test_validation_images_that_do_not_all_fit_score_alike(
    brief, undisturbed, tmp_path, monkeypatch
):
    monkeypatch.setattr(validation, "_KEPT_BYTES", 3 * 96 * 96)
    train_small(brief, tmp_path)
    assert history(tmp_path)[-1]["val_recall"] > 0
    assert outcome(tmp_path) == outcome(undisturbed)


def test_the_results_say_where_the_time_went(undisturbed):
    final = results(undisturbed)
    waiting = final["waiting_seconds"]
    assert set(waiting) == {"data", "validation", "saving"}
    assert 0 < waiting["data"] < final["step_seconds"]
    assert final["step_seconds"] + waiting["validation"] + waiting["saving"] < final["wall_seconds"]


def test_a_gpus_form_of_the_augmentation_gives_the_same_batch(brief, tmp_path, monkeypatch):
    setup = Setup.build(brief, prepare(brief.data, tmp_path), None)
    finish, batches = setup.pipeline.finish, []
    for cpu in (True, False):
        monkeypatch.setattr(control, "on_cpu", lambda cpu=cpu: cpu)
        batches.append(jax.jit(lambda *a: finish(*a))(setup.pipeline.store(), setup.order.plan(0)))
    looped, mapped = jax.device_get(batches)
    assert abs(looped.images.astype(int) - mapped.images).max() <= 1
    np.testing.assert_array_equal(looped.valid, mapped.valid)
    np.testing.assert_allclose(looped.boxes, mapped.boxes, atol=1e-4)


def test_vectors_group_by_treatment_and_unpack_to_what_was_packed():
    rng = np.random.default_rng(0)
    shapes = Network(Architecture(deformable=True, fusion="weighted_last"), 2).variable_shapes()
    variables = jax.tree.map(lambda leaf: rng.random(leaf.shape, np.float32), shapes)
    vectors = pack(variables)
    assert set(vectors) == {
        "batch_stats",
        "bias",
        "scale",
        "kernel",
        "offset_bias",
        "offset_kernel",
    }
    assert vectors["offset_bias"].size == 4 * 27
    jax.tree.map(np.testing.assert_array_equal, unpack(vectors, shapes), variables)


def test_tuning_keeps_the_users_flags_and_loads_no_pytorch():
    program = (
        "import os, sys; os.environ['XLA_FLAGS'] = '--xla_force_host_platform_device_count=3';"
        "del os.environ['JAX_NUM_CPU_DEVICES'];"
        "import jax, numpy as np; from stripjax.training.run import start_jax; start_jax();"
        "conv = jax.jit(lambda x: jax.lax.conv(x, x[..., :3, :3], (1, 1), 'SAME'));"
        "text = conv.lower(np.ones((32, 32, 16, 16), 'f')).compile().as_text();"
        "print(jax.device_count(), os.environ['XLA_FLAGS'], 'torch' in sys.modules, 'ynn' in text)"
    )
    said = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert said[:3] == ["3", "--xla_force_host_platform_device_count=3", "False"]
    assert said[3] == str(jax.__version_info__ > (0, 12, 2))


def test_the_benchmark_runs_its_contenders_and_reports_one_that_fails(steel, run, tmp_path):
    words = [sys.executable, "-m", "experiments.benchmark", steel, run / "splits", "--rehearse"]
    words += ["--round-seconds=0.01", "--out", tmp_path]
    subprocess.run([*words, "--only=scoring: 180"], cwd=ROOT, check=True)
    broken = "raise SystemExit('out of order')"
    (tmp_path / "torch.py").write_text(broken)
    second = subprocess.run(
        [*words, "--only=deform: Batch 2,"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert second.returncode == 1
    assert "| torchvision | failed |" in second.stdout
    scoring, deform = json.loads((tmp_path / "benchmark-cpu.json").read_text())["cases"]
    for result in (*scoring["results"], deform["results"][0]):
        assert len(result["rates"]) == 1
        assert min(result["rates"][0], result["first_seconds"], result["host_bytes"]) > 0
    assert deform["results"][1]["failure"] == "out of order"


def test_a_lead_compares_neighbouring_rounds_of_a_drifting_machine():
    assert tables.advantage({"rates": [2, 20, 9]}, {"rates": [1, 10, 9]}) == 2


@pytest.mark.parametrize("plan", plans.PLANS)
def test_each_case_of_a_plan_has_its_own_title(plan):
    titles = [(case.section, case.title) for case in plans.PLANS[plan]()]
    assert len(set(titles)) == len(titles) > 0


def test_the_roofline_counts_three_passes_of_the_published_arithmetic():
    work = least_work(Network(Architecture(), 6), 8, (640, 640))
    grey_stem_saves = 2 * 320 * 320 * 32 * 36 * 2
    assert work["flops"] == pytest.approx(3 * 8 * (15.8e9 - grey_stem_saves), rel=0.01)


@pytest.mark.parametrize("plan", ["cpu", "cpu-fast"])
def test_the_manual_shows_the_stored_results(plan):
    page = (ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
    stored = json.loads((ROOT / "experiments" / "results" / f"benchmark-{plan}.json").read_bytes())
    assert f"<!-- {plan} -->" in page
    assert tables.insert(page, plan, tables.render(stored)) == page
