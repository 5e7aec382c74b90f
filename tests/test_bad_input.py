"""Bad input exits 2 with one line that names the file and the cause, and compiles nothing."""

import json
import logging
import re
import shutil

import jax
import pytest

from stripjax import load_config
from stripjax.config import check, override


@pytest.fixture
def refused(command, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(cause, *words):
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            status, out, err = command(*words)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        assert re.search(cause, err), err
        assert not [line for line in caplog.messages if "Compiling" in line]
        assert not (tmp_path / "runs").exists()

    return call


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("data.path=nowhere", "nowhere: no such folder"),
        ("data.path=.", "holds no labels in a known format"),
        ("data.path=", "data.path: not set"),
        ("data.path=synthetic://many", "needs a count"),
        ("data.splits=nowhere", r"nowhere/train\.txt: .*No such file"),
        ("data.val_fraction=0.95", "nothing to train on"),
        ("data.format=yolo", r"no labels in a known format \(yolo\)"),
        ("tiles.size=8", "a whole number from 32"),
        ("tiles.overlap=64", "from 0.05 to 0.75"),
        ("inference.recall=95", "from 0 to 1"),
        ("data.window=(9,1)", "a lower and a higher"),
        ("data.group=(", "not a regular expression"),
        ("data.group=^coil", r"crazing_1\.png: its name does not match"),
        ("data.group=png", "1 distinct image.* cannot fill 3 splits"),
        ("epoch=3", "epoch: unknown config key; did you mean epochs"),
        ("data=3", "data: unknown config key"),
        ("epochs=many", "epochs: cannot use 'many'"),
        ("epochs=2.5", "epochs: must be a whole number"),
        ("epochs=0", "epochs: must be a whole number above 0"),
        ("validate_every=0", "validate_every: must be a whole number"),
        ("batch_size=auto", "batch_size: cannot use"),
        ("optimiser.method=adam", "one of sgd, muon"),
        ("model.head=free", "model.head: .free. is not one of"),
        ("epochs=None", "epochs: cannot be None"),
        ("epochs", "needs a value"),
        ("image_size=200", "image_size: 200 is not divisible by 32; try 192"),
        ("image_size=(64,100)", "100 is not divisible"),
        ("image_size=64.0", "not a side in pixels"),
        ("batch_size=7", "7 does not divide by 2 devices; try 6 or 8"),
        ("model.ghost=maybe", "model.ghost: cannot use"),
        ("model.pyramid=spp", "model.pyramid: 'spp' is not one of"),
        ("model.widths=(8,16)", "model.widths: needs 5"),
        ("model.fusion=weighted_last", "the pass that bottom_up adds"),
        ("model.neck_widths=(64,128,256)", "the last two of"),
        ("augment.mosaic=2", "from 0 to 1"),
        ("augment.strength=1.5", "from 0 to 1"),
        ("augment.strength=(1,)", "from 0 to 1"),
        ("optimiser.learning_rate=-1", "0 or more"),
        ("anchors.sizes=((1,2),)", "levels of three"),
    ],
)
def test_settings(refused, steel, setting, cause):
    refused(cause, "train", "--config=demo", f"--config.data.path={steel}", f"--config.{setting}")


def test_bifpn_with_widths_that_cannot_be_summed(refused):
    widths = "--config.model.neck_widths=(32,128,128)"
    refused("bifpn sums", "train", "--config=demo", "--config.model.fusion=bifpn", widths)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("annotations/patches_7.xml", "cannot read the XML"), ("images/patches_7.png", "truncated")],
)
def test_a_file_cut_short(refused, steel, tmp_path, name, cause):
    path = shutil.copytree(steel, tmp_path / "data") / name
    path.write_bytes(path.read_bytes()[:-120])
    refused(f"{name}: .*{cause}", "train", "--config=demo", "--config.data.path=data")


def test_an_empty_split(refused, steel, tmp_path):
    for split, text in (("train", "patches_1"), ("val", ""), ("test", "patches_2")):
        (tmp_path / f"{split}.txt").write_text(text)
    words = ["train", "--config=demo", f"--config.data.path={steel}", "--config.data.splits=."]
    refused(r"val\.txt: the val split is empty", *words)


def test_config_files(refused, tmp_path):
    refused("cgnet: no such config; .*cgnet_neu", "train", "--config=cgnet")
    (tmp_path / "mine.py").write_text(
        "from stripjax import load_config\n"
        "def get_config():\n"
        "    config = load_config('demo')\n"
        "    config.optimiser.learnig_rate = 1\n"
        "    return config\n"
    )
    refused(r"mine\.py: .*learnig_rate", "train", "--config=mine.py")


def test_arguments(refused):
    refused("required: --config", "train")
    refused("unrecognized arguments: --epochs", "train", "--config=demo", "--epochs", "3")
    refused("predict takes no config", "predict", "a", "b", "--config.seed=1")


GOOD = {"image_id": "patches_1", "category_id": 0, "bbox": [1, 2, 3, 4], "score": 0.5}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[{", "not valid JSON"),
        ("{}", "must be a list"),
        (json.dumps([GOOD, {"image_id": "patches_1"}]), "detection 2 has no 'bbox'"),
        (json.dumps([GOOD | {"image_id": "other"}]), "'other' is not an image"),
        (json.dumps([GOOD | {"category_id": 6}]), "not from 0 to 5"),
        (json.dumps([GOOD | {"bbox": [1, 2, -3, 4]}]), "width, height"),
        (json.dumps([GOOD | {"score": float("nan")}]), "finite score"),
    ],
)
def test_predictions_files(refused, steel, tmp_path, content, cause):
    (tmp_path / "found.json").write_text(content)
    refused(f"found.json: .*{cause}", "eval", "--predictions=found.json", "--data", steel)


def test_thresholds_and_export(refused, run, steel):
    refit = ["thresholds", run, "--data", steel, "--out"]
    refused("is the file being read", *refit, run / "model.safetensors")
    refused("would be taken for an ONNX file", *refit, "m.onnx")
    refused("--recall: must be from 0 to 1", *refit, "m", "--recall=95")
    refused(
        "--int8: is for --format onnx", "export", run, "--format=flax", "--out=m", "--int8", steel
    )


def test_predict(refused, run, steel):
    refused("nothing.png: no such file", "predict", run, "nothing.png")
    refused("holds no images", "predict", run, ".")
    refused("--save: needs --out", "predict", run, steel, "--save", "csv")
    refused("threshold: must be from 0 to 1", "predict", run, steel, "--threshold=25")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("image_size", "[64, 96]", (64, 96)),
        ("image_size", "64,96", (64, 96)),
        ("model.ghost", "true", True),
        ("data.path", "2027", "2027"),
        ("optimiser.learning_rate", "1", 1.0),
        ("optimiser.learning_rate", "3e-3", 0.003),
    ],
)
def test_good_settings_are_taken(key, text, value):
    config = load_config("demo")
    override(config, key, text)
    check(config)
    assert config[key] == value
