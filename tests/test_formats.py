"""Files of every released format version must go on opening. Never regenerate `formats/`.

`formats/v1.zip` is the workdir of `squares_config`, interrupted in its last epoch.
`formats/v1-torch.pt` is its model, exported for PyTorch.
"""

import hashlib
import json
import shutil

import jax
import jax.numpy as jnp
import pytest
from flax.traverse_util import flatten_dict
from helpers import ROOT, square, squares_config

import stripjax
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network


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


def test_a_version_1_checkpoint_resumes_as_it_did(version_1, tmp_path, capsys):
    stripjax.train(squares_config(tmp_path / "data"), version_1)
    assert "Resuming in epoch 60, after step 4 of 8" in capsys.readouterr().err
    last = json.loads((version_1 / "metrics.jsonl").read_text().splitlines()[59])
    expected = json.loads((version_1 / "expected.json").read_text())["last_loss"]
    assert last["loss"] == pytest.approx(expected, rel=1e-3)


def test_a_newer_checkpoint_is_refused(version_1, tmp_path):
    path = version_1 / "checkpoints" / "60" / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(stripjax.InputError, match="version 99 needs a newer"):
        stripjax.train(squares_config(tmp_path / "data"), version_1)


@pytest.mark.parametrize(
    ("name", "digest"),
    [("yolov5s_neu", "3ae24336c678"), ("cgnet_neu", "c540a12b4375"), ("fpd_neu", "963a219cd16d")],
)
def test_layer_names_and_shapes_are_those_of_stored_models(name, digest):
    network = Network(Architecture(**stripjax.load_config(name).model), 6)
    variables = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    layout = sorted((key, leaf.shape) for key, leaf in flatten_dict(variables).items())
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:12] == digest
