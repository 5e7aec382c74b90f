"""Weights on their way to PyTorch and back, from YOLOv5, and into a new run."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from flax.traverse_util import flatten_dict
from helpers import NARROW, squares_config, tiny_config
from safetensors.torch import load_file, save_file

from stripjax import Detector, InputError, twin
from stripjax.data.images import read_image
from stripjax.data.prepare import prepare
from stripjax.inference.model_file import read_model
from stripjax.models.architecture import Architecture
from stripjax.models.state_dict import to_state_dict
from stripjax.training.pretrained import load_pretrained
from stripjax.training.setup import Setup

ANCHORS = torch.arange(1.0, 19).reshape(3, 3, 2) / 4  # in cells


@pytest.mark.parametrize("name", ["twin.pt", "twin.safetensors"])
def test_to_pytorch_and_back_changes_no_byte(command, run, tmp_path, name):
    there, back = tmp_path / "new" / name, tmp_path / "back.safetensors"
    status, out, _ = command("export", run, "--format=torch", "--out", there, "--json")
    assert (status, json.loads(out)["path"]) == (0, str(there))
    state = torch.load(there)["state_dict"] if name == "twin.pt" else load_file(there)
    stored = Detector.load(run).description
    twin.Network(stored.architecture, len(stored.classes)).load_state_dict(state)
    assert command("export", there, "--format=flax", "--out", back)[0] == 0
    assert back.read_bytes() == (run / "model.safetensors").read_bytes()


def test_the_twin_finds_what_the_detector_finds(run, steel):
    model, path = twin.Model.load(run), sorted(steel.rglob("*.png"))[0]
    image, preprocessing = read_image(path), model.description.preprocessing
    canvas = torch.tensor(preprocessing.to_canvas(image)).permute(2, 0, 1)
    (theirs,), ours = model.detect(canvas[None] / 255, 0.01), Detector.load(run)(path, 0.01)
    assert len(ours) > 1
    boxes = preprocessing.to_image(theirs["boxes"].numpy(), image.shape)
    np.testing.assert_allclose(boxes, ours.boxes, atol=1e-2)
    np.testing.assert_allclose(theirs["scores"], ours.scores, atol=1e-4)
    np.testing.assert_array_equal(theirs["labels"], ours.class_ids)


def test_what_cannot_be_exported_or_read_back(command, run, undisturbed, tmp_path):
    def refusal(model, out, kind="torch"):
        status, _, err = command("export", model, "--format", kind, "--out", out)
        assert status == 2
        return err

    assert "is the file being read" in refusal(run, run / "model.safetensors")
    assert "is a folder" in refusal(run, tmp_path)
    assert "your own module, which has no twin" in refusal(undisturbed, tmp_path / "a.pt")
    model = twin.Model.load(run)
    model.head3 = twin.network.Head(32, 80, 8)
    model.save(tmp_path / "changed.pt")
    assert "head3/bias is (255,)" in refusal(tmp_path / "changed.pt", tmp_path / "b", "flax")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "changed.pt").read_bytes()[:-99])
    assert "cut.pt: not a PyTorch file, or a damaged" in refusal(
        tmp_path / "cut.pt", tmp_path / "b"
    )


def yolov5_state(classes):
    """A narrow network's weights under YOLOv5's keys, and under the twin's."""
    torch.manual_seed(0)
    network = twin.Network(Architecture(**NARROW | {"depths": (1, 2, 3, 1)}), classes)
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(torch.randint(1, 128, tensor.shape) / 128)  # exact in half precision
    state = {"model.24.anchors": ANCHORS}

    def conv(prefix, layer):
        state[f"{prefix}.conv.weight"] = layer.weight.detach()
        state.update(layer.norm.state_dict(prefix=f"{prefix}.bn."))

    def c3(prefix, block):
        for name, layer in (("cv1", block.main), ("cv2", block.bypass), ("cv3", block.out)):
            conv(f"{prefix}.{name}", layer)
        for i, unit in enumerate(block.units):
            conv(f"{prefix}.m.{i}.cv1", getattr(block, unit).mix)
            conv(f"{prefix}.m.{i}.cv2", getattr(block, unit).spatial)

    neck, pyramid = network.neck, network.backbone.pyramid
    layers = [*list(network.backbone)[:9], None, neck.lateral5, None, None, neck.middle4]
    layers += [neck.lateral4, None, None, neck.out3, neck.down3, None, neck.out4, neck.down4]
    for number, layer in enumerate([*layers, None, neck.out5]):
        if layer is not None:
            (c3 if hasattr(layer, "units") else conv)(f"model.{number}", layer)
    conv("model.9.cv1", pyramid.reduce)
    conv("model.9.cv2", pyramid.out)
    for i, head in enumerate((network.head3, network.head4, network.head5)):
        state.update(head.state_dict(prefix=f"model.24.m.{i}."))
    return state, network.state_dict()


@pytest.mark.parametrize(
    ("name", "prefix", "dtype"),
    [
        ("state.pt", "", torch.float32),
        ("state.pth", "module.", torch.bfloat16),
        ("state.safetensors", "model.model.", torch.float16),
        ("state.safetensors", "", torch.bfloat16),
    ],
)
def test_a_yolov5_state_dict_becomes_a_model(command, tmp_path, name, prefix, dtype):
    state, expected = yolov5_state(2)
    state = {prefix + k: v.to(dtype) if v.is_floating_point() else v for k, v in state.items()}
    (save_file if "safe" in name else torch.save)(state, tmp_path / name)
    words = [
        "--classes",
        "roll mark",
        "划痕",
        "--config.image_size=96",
        "--out",
        tmp_path / "model",
    ]
    assert command("import", tmp_path / name, *words)[0] == 0
    description, variables = read_model(tmp_path / "model")
    assert (description.classes, description.preprocessing.width) == (("roll mark", "划痕"), 96)
    assert description.architecture.depths == (1, 2, 3, 1)
    assert [level[0] for level in description.anchors] == [[2, 4], [28, 32], [104, 112]]
    found = to_state_dict(variables)
    assert found.keys() == {key for key in expected if "num_batches" not in key}
    for key, array in found.items():
        np.testing.assert_array_equal(array, expected[key], strict=True)


class Trap:
    def __reduce__(self):
        return sys.exit, ("the file ran code",)


def without(state, word):
    return {key: tensor for key, tensor in state.items() if word not in key}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {"model": Trap()}, "holds pickled objects"),
        (lambda state: [1, 2], "not a state dict"),
        (lambda state: {"epoch": 3, "model": state}, "not a state dict"),
        (lambda state: without(state, "anchors"), "neither a stripjax model nor"),
        (lambda state: without(state, "model.17.cv2"), "out3/bypass/norm/mean is absent"),
        (lambda state: state | {"model.0.conv.bias": torch.ones(4)}, "batch norms are fused"),
        (lambda state: state | {"model.0.bn.bias": torch.ones(4) / 0}, "bias is not finite"),
        (lambda state: yolov5_state(3)[0], "has 3 classes"),
    ],
)
def test_other_files_are_refused_by_cause(command, tmp_path, change, message):
    torch.save(change(yolov5_state(2)[0]), tmp_path / "best.pt")
    words = ["--classes", "a", "b", "--out", tmp_path / "model"]
    status, _, err = command("import", tmp_path / "best.pt", *words)
    assert (status, "best.pt: " in err, message in err) == (2, True, True), err
    assert not (tmp_path / "model").exists()


def test_without_pytorch_safetensors_import_and_the_rest_says_what_to_install(tmp_path):
    save_file(yolov5_state(1)[0], tmp_path / "state")
    program = """
import sys
sys.modules["torch"] = None
from stripjax.cli.main import main
print(main("import state --classes pit --out model".split()), main(["parity", "--config=demo"]))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["Wrote model", "0 2"]
    assert "install the torch extra" in done.stderr


def started_from(path, config):
    setup = Setup.build(config, prepare(config.data, path.parent), None)
    like = setup.step.model.variable_shapes()
    return load_pretrained(path, setup, like), flatten_dict(like, sep="/")


@pytest.mark.parametrize("classes", [2, 80])
def test_a_grey_run_starts_from_yolov5s_colour_weights(squares, tmp_path, capsys, classes):
    state, expected = yolov5_state(classes)
    torch.save(state, tmp_path / "state.pt")
    config = squares_config(squares)
    config.model.update(NARROW, depths=(1, 2, 3, 1), neck_depth=1)
    (arrays, anchors, _), wanted = started_from(tmp_path / "state.pt", config)
    said = capsys.readouterr().err
    if classes == 2:
        assert (arrays.keys(), anchors[2, 2, 1]) == (wanted.keys(), 144)
        assert "60 of 60 layers" in said
        assert "taken to mean dark, light" in said
    else:
        assert (arrays.keys(), anchors) == ({k for k in wanted if "head" not in k}, None)
        assert "head starts from random weights" in said
    stem = expected["backbone.stem.weight"].sum(1, keepdim=True).permute(2, 3, 1, 0)
    np.testing.assert_array_equal(arrays["params/backbone/stem/kernel"], stem)


def test_another_network_takes_the_layers_that_fit(run, steel, capsys):
    config = tiny_config(steel)
    config.model.update(stem="focus", cbam=True, neck_block="csbl", deformable=True)
    (arrays, anchors, _), wanted = started_from(run / "model.safetensors", config)
    new = ("stem", "cbam", "separable", "offsets")  # the stem's statistics go with its kernel
    assert arrays.keys() == {name for name in wanted if not any(word in name for word in new)}
    assert anchors.tolist() == Detector.load(run).description.anchors
    random, unused = capsys.readouterr().err.splitlines()[1:]
    assert "backbone/cbam, backbone/down2/offsets," in random
    assert "neck/out3/separable0," in random
    assert unused.count("bottleneck0") == 4

    config.model.update(widths=(8, 16, 64, 64, 64), neck_widths=(64, 64, 64))
    with pytest.raises(InputError, match=r"another network, which fits only \d% of this one's"):
        started_from(run / "model.safetensors", config)
