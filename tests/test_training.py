"""Whole runs: what they learn, what they write, and how they resume."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import Small, history, noise, results, tensorboard_losses, tiny_config, write_labelled

import stripjax
from stripjax import Detector, InputError


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_run_learns(run):
    rows = history(run)
    assert [row["epoch"] for row in rows] == list(range(1, 41))
    assert rows[-1]["loss"] < 0.8 * rows[0]["loss"]
    assert rows[0]["val_map50"] < 0.1
    assert results(run)["test"]["map50"] > 0.15


def test_the_model_is_the_best_on_validation(run):
    best = max(history(run), key=lambda row: 0.1 * row["val_map50"] + 0.9 * row["val_map50_95"])
    final = results(run)
    assert final["best_epoch"] == best["epoch"]
    assert final["val"]["map50_95"] == best["val_map50_95"]
    assert 0 < final["compile_seconds"] < final["wall_seconds"]
    assert final["images_per_second"] > 0


def test_the_config_and_split_are_saved(run):
    assert json.loads((run / "config.json").read_text())["image_size"] == [96, 128]
    for split, each in (("train", 16), ("val", 2), ("test", 2)):
        names = (run / "splits" / f"{split}.txt").read_text().split()
        assert (len(names), sum("scratches" in name for name in names)) == (6 * each, each)


def test_tensorboard_events_hold_the_metrics(run):
    logged = [(row["epoch"], pytest.approx(row["loss"])) for row in history(run)]
    assert tensorboard_losses(run) == logged


def test_the_report_is_whole_and_self_contained(run):
    page = Page(run / "report.html")
    assert page.tags.count("svg") == 3
    doubts = min(6, len(results(run)["likely_label_errors"]))
    assert len(page.links) == 2 * (6 + 6 + doubts + 12) + 8  # pairs, then the augmented batch
    assert "Missed, of 12 defective frames" in page.text
    assert all(link.startswith("data:image/jpeg") for link in page.links)
    assert f"{100 * results(run)['test']['map50']:.1f}" in page.text
    assert "Confusion matrix" in page.text


NAME = '<script>alert("&")</script>'


@pytest.fixture
def awkward(tmp_path):
    """A config for colour images of mixed sizes, some without boxes, with markup for names."""
    for i in range(24):
        objects = [(NAME, (5, 5, 30, 25))] * (i % 4 > 0)
        write_labelled(tmp_path / "data", f"<b>{i}", noise(i, 30 + 3 * i, 90 - i, 3), objects)
    config = tiny_config(tmp_path / "data")
    config.model.channels, config.epochs, config.augment.mosaic = 3, 2, 1
    return config


def test_a_module_of_ones_own_trains_through_tfdata_and_pmap(awkward, tmp_path):
    reference = tmp_path / "resident"
    stripjax.train(awkward, reference, model=Small(1))
    awkward.data.pipeline, awkward.data.augment_on, awkward.parallel = "tfdata", "host", "pmap"
    workdir = tmp_path / "<i>run"
    stripjax.train(awkward, workdir, model=Small(1))
    losses = [[row["loss"] for row in history(folder)] for folder in (workdir, reference)]
    np.testing.assert_allclose(*losses, rtol=1e-4)

    with pytest.raises(InputError, match="your own module"):
        Detector.load(workdir)
    assert set(Detector.load(workdir, model=Small(1))(noise(0, 50, 50), 0).labels) == {NAME}
    page = Page(workdir / "report.html")
    assert not {"script", "i>run"} & set(page.tags)
    assert all(text in page.text for text in (NAME, "<i>run", "<b>"))


def test_a_module_with_the_wrong_outputs_is_refused(awkward, tmp_path):
    with pytest.raises(InputError, match=r"model: .*\(12, 16, 3, 6\)"):
        stripjax.train(awkward, tmp_path / "run", model=Small(2))


def test_a_modules_outputs_choose_its_loss_whatever_the_configs_head(awkward, tmp_path):
    awkward.model.head = "anchor_free"
    stripjax.train(awkward, tmp_path / "run", model=Small(1))
    assert "objectness_loss" in history(tmp_path / "run")[0]


def test_a_run_stops_when_validation_stops_improving(awkward, tmp_path):
    awkward.epochs, awkward.patience = 200, 2
    final = stripjax.train(awkward, tmp_path / "run", model=Small(1))
    assert final["epochs"] == final["best_epoch"] + 2 < 200
