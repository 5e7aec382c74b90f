"""Files of every released format version must go on opening. Never regenerate `formats/`.

`formats/v1.zip` is the workdir of `squares_config`, interrupted in its last epoch.
`formats/v1-torch.pt` is its model, exported for PyTorch.
`formats/v2-checkpoint.zip` is the checkpoint of that run one step later.
`formats/v2-model-v3-checkpoint.zip` is the workdir of a narrow `fast`, interrupted likewise.
`formats/v3-model.zip` is such a model of 12-bit images.
`formats/v4-model.zip` is such a model of tiles, with its ONNX export.
`formats/v5-model.zip` is a narrow YOLOv3-tiny, which has two levels, and its export.
"""

import hashlib
import json
import shutil

import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from helpers import ROOT, history, square, squares_config

import stripjax
from stripjax.config import flatten, override
from stripjax.data.prepare import prepare
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network
from stripjax.training import checkpoints
from stripjax.training.setup import Setup
from stripjax.training.start import start
from stripjax.training.vectors import unpack


@pytest.fixture
def version_1(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "formats" / "v1.zip", tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("model", ["model.safetensors", ROOT / "tests/formats/v1-torch.pt"])
def test_a_version_1_model_finds_what_it_found(version_1, model):
    expected = json.loads((version_1 / "expected.json").read_text())["detection"]
    found = stripjax.Detector.load(version_1 / model)(square(5)[0], 0.01).to_json()[0]
    assert found["label"] == expected["label"]
    assert found["box"] == pytest.approx(expected["box"], abs=0.01)
    assert found["score"] == pytest.approx(expected["score"], abs=1e-4)


@pytest.mark.parametrize(("version", "step"), [(1, 4), (2, 5)])
def test_a_checkpoint_resumes_as_it_did(version_1, version, step, tmp_path, capsys):
    if version == 2:
        shutil.unpack_archive(ROOT / "tests/formats/v2-checkpoint.zip", version_1 / "checkpoints")
    stripjax.train(squares_config(tmp_path / "data"), version_1)
    assert f"Resuming in epoch 60, after step {step} of 8" in capsys.readouterr().err
    last = json.loads((version_1 / "metrics.jsonl").read_text().splitlines()[59])
    expected = json.loads((version_1 / "expected.json").read_text())["last_loss"]
    assert last["loss"] == pytest.approx(expected, rel=1e-3)


def test_a_version_2_model_and_its_version_3_checkpoint(tmp_path, capsys):
    run = tmp_path / "run"
    shutil.unpack_archive(ROOT / "tests/formats/v2-model-v3-checkpoint.zip", run)
    expected = json.loads((run / "expected.json").read_text())
    found = stripjax.Detector.load(run)(square(5)[0], 0.01).to_json()[0]
    assert found["label"] == expected["detection"]["label"]
    assert found["box"] == pytest.approx(expected["detection"]["box"], abs=0.01)
    assert found["score"] == pytest.approx(expected["detection"]["score"], abs=1e-4)

    config = stripjax.load_config("base")
    for key, value in flatten(json.loads((run / "config.json").read_text())).items():
        override(config, key, str(value))
    config.data.path = squares_config(tmp_path / "data").data.path
    stripjax.train(config, run)
    assert "Resuming in epoch 41, after step 3 of 8" in capsys.readouterr().err
    assert history(run)[-1]["loss"] == pytest.approx(expected["last_loss"], rel=1e-3)


def test_a_version_3_model_keeps_its_window(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/v3-model.zip", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())["detection"]
    found = stripjax.Detector.load(tmp_path)(square(5)[0].astype(np.uint16) * 16, 0.01).to_json()[0]
    assert found["label"] == expected["label"]
    assert found["box"] == pytest.approx(expected["box"], abs=0.01)
    assert found["score"] == pytest.approx(expected["score"], abs=1e-4)


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_a_version_4_model_keeps_its_tiling_and_thresholds(name, tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/v4-model.zip", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    detector = stripjax.Detector.load(tmp_path / name)
    found = detector(np.hstack([square(i)[0] for i in range(3)]))
    assert (detector.thresholds, found.labels) == (expected["thresholds"], expected["labels"])
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.5)


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_a_version_5_model_of_two_levels(name, tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/v5-model.zip", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    found = stripjax.Detector.load(tmp_path / name)(square(5)[0], 0.01).to_json()[0]
    assert found["label"] == expected["label"]
    assert found["box"] == pytest.approx(expected["box"], abs=0.01)


def test_every_array_of_a_version_1_optimiser_finds_its_place(version_1, tmp_path):
    config, folder = squares_config(tmp_path / "data"), version_1 / "checkpoints"
    setup = Setup.build(config, prepare(config.data, tmp_path), None)
    state = start(setup, checkpoints.Checkpoints(folder)).state
    stored, _ = checkpoints._read(folder / "60")
    like = {"params": state.variables["params"]}
    for mark, tree in (
        (":trace:", unpack(state.optimiser.momentum, like)["params"]),
        (":pending:", unpack(state.optimiser.pending, like)["params"]),
        (":ema:", state.averaged),
    ):
        old = {name.split(mark)[1]: array for name, array in stored.items() if mark in name}
        assert any(array.any() for array in old.values())
        np.testing.assert_equal(flatten_dict(tree, sep=":"), old)


def test_a_key_that_is_newer_than_a_run_cannot_change_it(version_1, tmp_path):
    config = squares_config(tmp_path / "data")
    config.optimiser.method = "muon"
    with pytest.raises(stripjax.InputError, match="method was 'sgd', now 'muon'"):
        stripjax.train(config, version_1)


def test_a_newer_checkpoint_is_refused(version_1, tmp_path):
    path = version_1 / "checkpoints" / "60" / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(stripjax.InputError, match="version 99 needs a newer"):
        stripjax.train(squares_config(tmp_path / "data"), version_1)


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("yolov5s_neu", "3ae24336c678"),
        ("cgnet_neu", "c540a12b4375"),
        ("fpd_neu", "963a219cd16d"),
        ("yolov3_neu", "e54e9e994559"),
        ("yolov3_tiny_neu", "46c0ea048773"),
        ("yolov7_tiny_neu", "3fff11eed1d6"),
        ("mobilenetv3_neu", "f10b7adc7ae0"),
        ("shufflenetv2_neu", "05d3a2a14645"),
        ("ghostnet_neu", "91ff1b030643"),
    ],
)
def test_layer_names_and_shapes_are_those_of_stored_models(name, digest):
    network = Network(Architecture(**stripjax.load_config(name).model), 6)
    variables = network.variable_shapes()
    layout = sorted((key, leaf.shape) for key, leaf in flatten_dict(variables).items())
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:12] == digest
