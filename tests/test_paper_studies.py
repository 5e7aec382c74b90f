"""The shipped studies: every row's network, and the one study that leaks."""

import functools
import importlib
import json
import sys

import jax
import numpy as np
import pytest
import torch
from helpers import ROOT, Small, results, squares_config
from processes import before_call

from experiments import costs, enlarging
from experiments.torchvision_detectors import Torchvision, scored, targets
from stripjax import load_config
from stripjax.config import SHIPPED
from stripjax.data.augment import Batch
from stripjax.data.images import read_image
from stripjax.data.prepare import prepare
from stripjax.inference.model_file import read_model
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network
from stripjax.studies import Trainer
from stripjax.studies.plan import configured
from stripjax.studies.study import SMOKE
from stripjax.training.adapt import adapted_to_path

FILES = sorted(
    {p.stem for p in (ROOT / "experiments/studies").glob("*.py")} - {"__init__", "papers"}
)


def shipped(name):
    return importlib.import_module(f"experiments.studies.{name}").STUDY


def design(config):
    config.data.path = ""
    return Architecture(**adapted_to_path(config).model)


@functools.cache
def check_shapes(architecture):
    images = jax.ShapeDtypeStruct((2, 64, 96, architecture.channels), np.float32)
    levels, _ = jax.eval_shape(Network(architecture, 6).init_with_output, jax.random.key(0), images)
    cell = (3, 11) if architecture.head == "anchors" else (70,)
    assert [x.shape for x in levels] == [(2, 64 // s, 96 // s, *cell) for s in architecture.strides]


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.py")), ids=lambda path: path.stem)
def test_every_config_gives_its_heads_shapes(path):
    check_shapes(design(load_config(path.stem)))


@pytest.mark.parametrize("name", FILES)
def test_every_row_is_its_own_sound_network_or_recipe(name):
    study, seen = shipped(name), set()
    assert list(study.budgets) == ["paper", "reduced"]
    for row in study.rows:
        for budget in (SMOKE, study.budgets["reduced"], study.budgets["paper"]):
            config = configured(
                row.config or study.config, study.settings, budget.settings, row.settings
            )
        seen.add((config.to_json(), repr(row.trainer)))
        check_shapes(design(config))
        assert isinstance(row.trainer, enlarging.Leaked) == row.name.endswith("SSIE first")
    assert len(seen) == len(study.rows)
    assert any(isinstance(row.trainer, enlarging.Leaked) for row in study.rows) == (name == "leak")


def test_the_cumulative_table_ends_at_the_whole_network():
    rows = shipped("fpd_table5").rows
    assert [len(row.settings) for row in rows] == [6, 5, 4, 3, 2, 1, 0]
    assert [row.against for row in rows[1:]] == [row.name for row in rows[:-1]]


def test_the_cost_table_times_each_network_once_and_repeats_no_row(monkeypatch):
    called = []

    def to_time(self, config, classes):
        counts = {"parameters": config.model.widths[-1], "gflops": 1.0}
        return counts, lambda: called.append(config.model.to_json())

    monkeypatch.setattr(Trainer, "to_time", to_time)
    lines = costs.table(["cgnet_table3", "cgnet_table4", "networks"], rounds=2).splitlines()[2:]
    rows = [line.split(" | ")[1:4] for line in lines]
    assert rows[:4] == [[name, "256", ""] for name in ("CA", "SE", "CBAM", "ECA")]
    assert rows[4:6] == [["YOLOv5s", "512", "7.0"], ["CG-Net", "256", "2.3"]]
    assert (len(set(called)), called) == (7, called[:7] * 3)


@pytest.fixture
def with_ssie(squares):
    config = squares_config(squares)
    config.augment.ssie.copies, config.epochs = 3, 1
    return config


def test_only_the_leaking_order_parts_an_images_variants(with_ssie, tmp_path):
    data = prepare(with_ssie.data, tmp_path)
    honest, leaked = (
        kind().enlarge(data, with_ssie) for kind in (enlarging.Enlarged, enlarging.Leaked)
    )

    def originals(enlarged, split):
        return {sample.name.partition("#")[0] for sample in enlarged.splits[split]}

    for split, samples in data.splits.items():
        assert len(honest.splits[split]) == len(leaked.splits[split]) == 4 * len(samples)
        assert originals(honest, split) == {sample.name for sample in samples}
    assert originals(leaked, "test") <= originals(leaked, "train")
    assert (honest.caveat, leaked.caveat[:6]) == ("", "LEAKED")

    source, (first, *variants) = data.splits["train"][0], honest.splits["train"][:4]
    np.testing.assert_array_equal(read_image(first.path), read_image(source.path))
    np.testing.assert_allclose(first.boxes, source.boxes, atol=1e-3)
    assert len({sample.path.read_bytes() for sample in (first, *variants)}) == 4
    centres = [  # the boxes follow: each is centred on its square, or on a cut-out's grey
        (read_image(s.path)[int(box[1::2].mean()), int(box[::2].mean()), 0], label)
        for s in honest.splits["train"]
        for box, label in zip(s.boxes, s.labels, strict=True)
    ]
    assert np.mean([value > 140 if label else value < 60 for value, label in centres]) > 0.9


def test_a_leaked_run_says_so_and_its_model_knows_what_it_saw(with_ssie, tmp_path, capsys):
    trainer = enlarging.Leaked(lambda architecture, classes: Small(classes))
    assert trainer.identity(with_ssie, 2) != enlarging.Leaked().identity(with_ssie, 2)
    trainer.train(with_ssie, 2, tmp_path)
    assert "LEAKED" in capsys.readouterr().err
    assert "LEAKED" in (tmp_path / "report.html").read_text()
    assert "LEAKED" in json.loads((tmp_path / "results.json").read_text())["caveat"]
    held_out = prepare(with_ssie.data, tmp_path).splits["test"]
    assert read_model(tmp_path / "model.safetensors")[0].trained_among(held_out) == held_out


def test_torchvisions_labels_and_boxes_reach_our_evaluator_unchanged(with_ssie, tmp_path):
    data = prepare(with_ssie.data, tmp_path)
    samples = data.splits["test"]

    class Oracle:
        answers = iter(samples)

        def eval(self):
            return self

        def __call__(self, images):
            sample = next(self.answers)
            assert images[0].shape == (3, 64, 64)
            (given,) = targets(
                Batch(None, sample.boxes[None], sample.labels[None], np.ones((1, 1), bool))
            )
            assert given["labels"].min() > 0
            return [given | {"scores": given["boxes"].new_ones(1)}]

    assert scored(Oracle(), samples, data)["map50_95"] == 1
    assert Torchvision(kind="ssd").identity(with_ssie, 2) != Torchvision().identity(with_ssie, 2)


def test_a_torchvision_run_resumes_to_the_same_weights(with_ssie, tmp_path, monkeypatch):
    class Toy(torch.nn.Linear):
        def forward(self, images, wanted=None):
            boxes = super().forward(torch.stack(images).mean((2, 3)))
            if wanted:
                return {"box": (boxes - torch.rand(4)).square().mean()}
            box, one = torch.tensor([[0.0, 0, 30, 30]]), torch.ones(1)
            return [{"boxes": box + boxes, "scores": one, "labels": one.long()}]

    def build(self, config, classes, threshold):
        torch.manual_seed(0)
        return Toy(3, 4)

    monkeypatch.setattr(Torchvision, "build", build)
    with_ssie.epochs, with_ssie.augment.ssie.copies = 2, 0
    Torchvision().train(with_ssie, 2, tmp_path / "whole")
    before_call(Torchvision, "_epoch", 2, sys.exit, monkeypatch.setattr)
    with pytest.raises(SystemExit):
        Torchvision().train(with_ssie, 2, tmp_path / "stopped")
    before_call(Torchvision, "_epoch", 2, sys.exit, monkeypatch.setattr)  # one epoch is left
    Torchvision().train(with_ssie, 2, tmp_path / "stopped")
    whole, resumed = (torch.load(path)["model"] for path in tmp_path.glob("*/checkpoints/last.pt"))
    torch.testing.assert_close(whole, resumed, atol=0, rtol=0)
    assert not torch.equal(whole["bias"], build(None, with_ssie, 2, 0).bias)
    assert results(tmp_path / "whole") == results(tmp_path / "stopped")
