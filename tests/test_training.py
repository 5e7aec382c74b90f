"""Whole runs: what they learn, what they write, and how they resume."""

import json
import logging
import shutil
from html.parser import HTMLParser

import flax.linen as nn
import jax
import numpy as np
import pytest
from filelock import FileLock
from helpers import noise, tiny_config, write_labelled
from tensorboardX.proto.event_pb2 import Event

import stripjax
from stripjax import Detector, InputError, TrainingError
from stripjax.models.head import Head
from stripjax.nn.conv import Conv
from stripjax.training.logs import Logs


def history(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def snapshot(workdir):
    files = (path for path in workdir.rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.read_bytes() for path in files}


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
    import tensorflow as tf

    records = tf.data.TFRecordDataset([str(path) for path in run.glob("events.out.tfevents.*")])
    events = [Event.FromString(record) for record in records.as_numpy_iterator()]
    losses = {e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "loss"}
    assert losses == pytest.approx({row["epoch"]: row["loss"] for row in history(run)})


def test_the_report_is_whole_and_self_contained(run):
    page = Page(run / "report.html")
    assert page.tags.count("svg") == 3
    assert len(page.links) == 2 * 12 + 8  # truth and prediction, then the augmented batch
    assert all(link.startswith("data:image/jpeg") for link in page.links)
    assert f"{100 * results(run)['test']['map50']:.1f}" in page.text
    assert "Confusion matrix" in page.text


def test_an_interrupted_run_resumes_to_the_same_weights(run, steel, tmp_path, monkeypatch, caplog):
    advance = Logs.advance

    def interrupt(self, epoch, images):
        if epoch == 4:
            raise KeyboardInterrupt
        advance(self, epoch, images)

    with monkeypatch.context() as patch:
        patch.setattr(Logs, "advance", interrupt)
        with pytest.raises(KeyboardInterrupt):
            stripjax.train(tiny_config(steel), tmp_path / "run")
    assert len(history(tmp_path / "run")) == 3

    moved = shutil.copytree(steel, tmp_path / "moved")
    compilations = []

    def count(*_):
        compilations.append(sum("Finished XLA compilation" in line for line in caplog.messages))

    monkeypatch.setattr(Logs, "advance", count)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        stripjax.train(tiny_config(moved), tmp_path / "run")
    assert compilations[0] == compilations[-1] > 0  # none after the first step
    assert [row["loss"] for row in history(tmp_path / "run")] == [r["loss"] for r in history(run)]
    models = [(folder / "model.safetensors").read_bytes() for folder in (run, tmp_path / "run")]
    assert models[0] == models[1]


def test_a_finished_run_is_left_alone(run, steel):
    before = snapshot(run)
    assert stripjax.train(tiny_config(steel), run) == results(run)
    assert snapshot(run) == before


def test_another_config_other_data_or_a_second_process_is_refused(run, steel, tmp_path):
    before, config = snapshot(run), tiny_config(steel)
    config.seed = 1
    with pytest.raises(InputError, match="seed was 0, now 1"):
        stripjax.train(config, run)
    edited = shutil.copytree(steel, tmp_path / "edited")
    name = (run / "splits" / "val.txt").read_text().split()[0]
    xml = edited / "annotations" / f"{name}.xml"
    xml.write_text(xml.read_text().replace("</xmin>", ".5</xmin>"))
    with pytest.raises(InputError, match=r"other data .*val"):
        stripjax.train(tiny_config(edited), run)
    with FileLock(run / ".stripjax" / "lock"), pytest.raises(InputError, match="another process"):
        stripjax.train(tiny_config(steel), run)
    assert snapshot(run) == before


def test_a_folder_with_someone_elses_files_is_refused(steel, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match=r"results\.json: would be overwritten"):
        stripjax.train(tiny_config(steel), tmp_path)
    assert snapshot(tmp_path) == {tmp_path / "results.json": b"mine"}


class Small(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, train=False):
        x, levels = nn.avg_pool(images, (4, 4), (4, 4)), []
        for stride in (8, 16, 32):
            x = Conv(8, 3, 2)(x, train)
            levels.append(Head(self.classes, stride)(x))
        return levels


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


def test_a_run_stops_when_validation_stops_improving(awkward, tmp_path):
    awkward.epochs, awkward.patience = 200, 2
    final = stripjax.train(awkward, tmp_path / "run", model=Small(1))
    assert final["epochs"] == final["best_epoch"] + 2 < 200


def test_a_run_that_diverges_says_so_and_saves_no_model(awkward, tmp_path):
    awkward.optimiser.learning_rate = 1e38
    with pytest.raises(TrainingError, match="stopped being finite in epoch 1"):
        stripjax.train(awkward, tmp_path / "run", model=Small(1))
    assert not (tmp_path / "run" / "model.safetensors").exists()
