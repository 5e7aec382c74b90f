"""Planning, running and reporting studies."""

import csv
import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import ROOT, Small, history, square, write_labelled
from PIL import Image
from scipy import stats

from stripjax import Detector, InputError
from stripjax.studies import Budget, Row, Study, Trainer, pool
from stripjax.studies.pairing import paired
from stripjax.studies.plan import plan
from stripjax.studies.runner import write_outputs
from stripjax.studies.study import load_study
from stripjax.studies.summary import summarise

SMALL = """
import sys
sys.path.append({tests!r})
from helpers import Small
from stripjax.studies import Budget, Row, Study, Trainer

class Broken(Trainer):
    def train(self, config, classes, workdir):
        raise OSError("no room")

def small(architecture, classes):
    return Small(classes)

STUDY = Study(
    "Small",
    "base",
    [Row("a", trainer=Trainer(small)), Row("b", {{"seed": 7}}, trainer=Broken(small))],
    {{"data.path": {data!r}, "epochs": 45, "validate_every": 15, "batch_size": 8}},
    {{"one": Budget({{"image_size": 64, "model.channels": 1}}, seeds=1)}},
)
"""


def study_of(squares, *rows, **more):
    return Study("Title", "base", rows, {"data.path": squares}, **more)


def folders(study, out, **budget):
    return [run.workdir.name for run in plan(study, Budget(**{"seeds": 1} | budget), out)]


@pytest.mark.parametrize("seed", range(5))
def test_the_interval_over_seeds_is_scipys(seed):
    ours, theirs = np.random.default_rng(seed).normal(size=(2, 2 + seed))
    repeats = [{(0, i): value for i, value in enumerate(side)} for side in (ours, theirs)]
    found = paired(repeats[0] | {(0, 99): 50.0}, repeats[1], None)
    assert (found.pairs, found.mean) == (2 + seed, pytest.approx(np.mean(ours - theirs)))
    assert found[2:] == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())


def test_seeds_on_one_split_count_as_one_repeat():
    gains = {(0, 0): 0.0, (0, 1): 2.0, (1, 0): 2.0, (1, 1): 2.0, (2, 0): 6.0, (2, 1): 0.0}
    zeros = dict.fromkeys(gains, 0.0)
    reach = 4.302653 * (1 / 3 + 1 / 8) ** 0.5  # the splits' means are 1, 2 and 3
    assert paired(gains, zeros, 1 / 8) == pytest.approx((6, 2, 2 - reach, 2 + reach))
    assert paired({(0, 0): 1.0, (0, 1): 3.0}, zeros, 1 / 8) == (2, 2, None, None)
    assert paired({(5, 5): 1.0}, zeros, None) is None


def test_a_run_is_named_by_what_decides_its_result(squares, tmp_path):
    rows = Row("a"), Row("free", {"checkpoint_minutes": 1}), Row("other", {"model.cbam": True})
    a, free, other = folders(study_of(squares, *rows), tmp_path)
    assert a == free != other
    moved = shutil.copytree(squares, tmp_path / "moved")
    assert folders(study_of(moved, Row("renamed")), tmp_path) == [a]
    write_labelled(moved, "00", square(0)[0], [("dark", (1, 1, 9, 9))])
    assert folders(study_of(moved, Row("a")), tmp_path) != [a]


def test_the_manuals_block_is_trained_anew_when_its_code_changes(squares, tmp_path):
    code = (ROOT / "docs/studies.md").read_text().split("## Ablating")[1].split("```")[1]
    names = []
    for edit in ("nn.sigmoid", "nn.sigmoid ", "nn.tanh"):
        (tmp_path / "gate.py").write_text(code.removeprefix("python").replace("nn.sigmoid", edit))
        study = load_study(tmp_path / "gate.py").study
        study = dataclasses.replace(study, settings={"data.path": squares})
        names.append(folders(study, tmp_path))
    assert study.budgets["full"].seeds == 5
    assert names[0] == names[1]
    assert (names[0][0] == names[2][0], names[0][1] == names[2][1]) == (True, False)


def test_rows_win_and_every_row_meets_the_same_seeds_and_splits(squares, tmp_path):
    study = study_of(squares, Row("a"), Row("b", {"epochs": 3}))
    runs = plan(study, Budget({"epochs": 2}, seeds=2, splits=2), tmp_path)
    assert [(r.seed, r.split, r.config.epochs) for r in runs] == [
        (seed, split, epochs) for seed in (0, 1) for split in (0, 1) for epochs in (2, 3)
    ]
    assert [run.config.seed for run in runs] == [run.seed for run in runs]
    tests = [{s.name for s in run.data.splits["test"]} for run in runs]
    assert tests[0] == tests[1] == tests[4] != tests[2] == tests[3]
    assert len({run.workdir for run in runs}) == 8


def test_folds_test_each_image_once(squares, tmp_path):
    runs = plan(study_of(squares, Row("a")), Budget(seeds=1, splits=4, folds=True), tmp_path)
    tested = sorted(sample.name for run in runs for sample in run.data.splits["test"])
    assert tested == [f"{i:02}" for i in range(80)]
    with pytest.raises(InputError, match="gives one split, but this budget draws 2"):
        plan(study_of(squares, Row("a")), Budget({"data.splits": "x"}, splits=2), tmp_path)


def test_tables_have_means_gains_gaps_and_users_text_as_text(squares, tmp_path):
    odd = "=a|b_ <i>&$x$ [50%]"

    class Labelled(Trainer):
        label, caveat = "leaked", "LEAKED: see --help"

        def identity(self, config, classes):
            return "another"

    rows = Row("base"), Row(odd, {"epochs": 1}), Row("idle", trainer=Labelled())
    study = study_of(squares, *rows, per_class="ap50", paper={"base": {"map50": 69.6}})
    runs = plan(study, budget := Budget(seeds=3), tmp_path)
    for run in runs:
        if value := {"base": (0.5, 0.6, 0.7), odd: (0.52, 0.64, 0)}.get(run.row.name, [0] * 3)[
            run.seed
        ]:
            scores = dict.fromkeys(["map50", "map50_95", "yolov5_map50", "yolov5_map50_95"], value)
            scores |= {
                "precision": 0,
                "recall": 0,
                "per_class": {"dark": {"ap50": None}, "light": {"ap50": value}},
            }
            run.workdir.mkdir(parents=True)
            (run.workdir / "results.json").write_text(json.dumps({"test": scores}))
    costs = {row.name: tmp_path / "none" for row in rows} | {"base": tmp_path / "cost"}
    costs["base"].write_text('{"parameters": 1500000, "gflops": 12.34, "images_per_second": 7}')
    record = summarise(study, budget, runs, "test", costs, {runs[-2].workdir / "results.json": ""})
    write_outputs(record | {"budget": "full", "machine": "one core"}, out := tmp_path / "out")

    text = (out / "table.md").read_text()
    assert "| base | 3 of 3 | 60.0 ± 10.0 |  | 69.6 |" in text
    assert (
        r"| =a\|b\_ \<i\>\&\$x\$ \[50%\] | 2 of 3, 1 failed | 58.0 ± 8.5 | +3.0 (-9.7 to +15.7) |"
        in text
    )
    assert "| idle (leaked) | 0 of 3 | not run | not run |" in text
    assert "| base | 1.50 | 12.3 | 7.00 |" in text
    assert runs[2].workdir.name.startswith("leaked-")
    latex = (out / "table.tex").read_text()
    assert r"=a\textbar{}b\_ \textless{}i\textgreater{}\&\$x\$ {[}50\%{]} & 2 of 3" in latex
    assert latex.count("LEAKED: see -{}-help") == latex.count(r"\caption") == 3
    lines = list(csv.DictReader((out / "table.csv").read_text().splitlines()))
    assert {line["caveat"] for line in lines} == {"LEAKED: see --help"}
    cells = {(line["row"], line["measure"]): line for line in lines}
    assert float(cells[f"'{odd}", "map50"]["low"]) == pytest.approx(0.03 - 0.12706, abs=1e-4)
    assert cells["base", "ap50:dark"]["status"] == "not run"
    assert Image.open(out / "plot.png").size == (1200, 500)


def test_jobs_are_spread_over_the_gpus_and_a_failure_stops_no_other(tmp_path, monkeypatch):
    worker = (
        "import json, os, pathlib; job = json.loads(input()); assert job['good'], 'bad job';"
        "pathlib.Path(job['result']).write_text(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    monkeypatch.setattr(pool, "_WORKER", (sys.executable, "-c", worker))
    monkeypatch.setattr(pool, "_PROBE", "print('gpu 3 Some Card')")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,0,7")
    machine, failed = pool.Machine.find(), {}
    jobs = [pool.Job("job", {"good": i != 3}, tmp_path / str(i) / "done") for i in range(5)]
    pool.work_through(jobs, machine.slots(None), failed)
    assert [job.result.read_text() for job in jobs[:3]] == ["4", "0", "7"]
    assert (failed, jobs[4].result.exists()) == ({jobs[3].result: "AssertionError: bad job"}, True)
    assert (machine.name, [slot.gpu for slot in machine.slots(4)]) == ("one Some Card", [*"4074"])


def test_a_study_survives_a_stop_and_a_failed_row_and_repeats_nothing(squares, tmp_path):
    (tmp_path / "s.py").write_text(SMALL.format(tests=str(ROOT / "tests"), data=str(squares)))
    words = [sys.executable, "-m", "stripjax", "study", "s.py", "--json"]
    how = {"cwd": tmp_path, "text": True, "env": os.environ | {"JAX_NUM_CPU_DEVICES": "1"}}
    first = subprocess.Popen(words, **how)
    while first.poll() is None and not [
        *tmp_path.glob("runs/studies/runs/*/checkpoints/*/run.json")
    ]:
        time.sleep(0.02)
    first.send_signal(signal.SIGTERM)
    assert first.wait() == 143
    assert "| a | 0 of 1 | not run |" in (tmp_path / "runs/studies/s-one/table.md").read_text()

    second = subprocess.run(words, capture_output=True, **how)
    a, b = json.loads(second.stdout)["rows"]
    assert (second.returncode, b["runs"][0]["status"]) == (1, "failed")
    assert "Failed: b, split 0, seed 7: no room" in second.stderr
    assert "cost of" not in second.stderr
    workdir = tmp_path / "runs/studies/runs" / a["runs"][0]["workdir"]
    assert "Resuming" in (workdir / "log.txt").read_text()
    assert [row["epoch"] for row in history(workdir)] == list(range(1, 46))
    test = json.loads((workdir / "results.json").read_text())["test"]
    assert a["scores"]["map50"]["mean"] == test["map50"] > 0
    assert a["costs"]["parameters"]["mean"] == 72 + 2 * 576 + 3 * 16 + 3 * 9 * 21
    assert not (workdir / "checkpoints").exists()
    assert Detector.load(workdir, model=Small(2)).classes == ("dark", "light")

    third = subprocess.run([*words, "--rows", "a", "--on", "val"], capture_output=True, **how)
    assert (third.returncode, "[1/" in third.stderr) == (0, False)
    assert json.loads(third.stdout)["scored_on"] == "val"


@pytest.mark.parametrize(
    ("code", "words", "message"),
    [
        ("x = 1", [], "s.py: must set STUDY"),
        ("1 / 0", [], "s.py: ZeroDivisionError"),
        ("STUDY = Study('', 'base', [Row('a'), Row('a')])", [], "each with its own name"),
        ("STUDY = Study('', 'base', [Row('a', against='z')])", [], "'z' is not a row"),
        ("STUDY = Study('', 'base', [Row('a')], scores=['ap'])", [], "scores: must be among"),
        ("STUDY = Study('', 'base', [Row('a', {'epoch': 1})])", [], "row 'a': epoch: unknown"),
        ("STUDY = Study('', 'base', [Row('a')])", [], "data.path: not set"),
        ("STUDY = Study('', 'base', [Row('a')])", ["--budget=x"], "it has full, smoke"),
        ("STUDY = Study('', 'base', [Row('a')])", ["--seeds=0"], "seeds: must be a count"),
        ("STUDY = Study('', 'base', [Row('a')])", ["--folds=1"], "folds: must be a count of 2"),
        ("STUDY = Study('', 'base', [Row('a')])", ["--rows=b"], "'b' is not a row"),
    ],
)
def test_bad_input(code, words, message, command, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_PROBE", "print('cpu 1 cpu')")
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "s.py").write_text(f"from stripjax.studies import *\n{code}")
    status, _, errors = command("study", tmp_path / "s.py", "--out", tmp_path / "out", *words)
    assert (status, message in errors, errors.count("\n")) == (2, True, 1)
