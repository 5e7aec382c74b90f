"""Exported models, against JAX and as the manual uses them."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys

import jax
import numpy as np
import onnx
import pytest
from helpers import NARROW, ROOT, Small, noise, results, square
from PIL import Image

from stripjax import Detector, InputError, export_onnx, load_config
from stripjax.data.tiles import Tiling
from stripjax.export import writing
from stripjax.export.conversion import convert
from stripjax.export.graph import assemble
from stripjax.inference.description import Description
from stripjax.inference.model_file import read_model, write_model
from stripjax.inference.onnx_engine import open_session
from stripjax.inference.preprocessing import Preprocessing
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network


@pytest.fixture(scope="module")
def exported(fast_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    export_onnx(fast_run, path)
    return path


def assert_same(a, b):
    assert a.labels == b.labels != []
    np.testing.assert_allclose(a.boxes, b.boxes, atol=0.01)
    np.testing.assert_allclose(a.scores, b.scores, atol=1e-4)


@pytest.mark.parametrize(
    "switches",
    [
        {"deformable": True, "upsample": "carafe", "asff": True, "pyramid": "sppf_a", "cbam": True}
        | {"backbone_block": "csbl", "fusion": "weighted_last"},
        {"ghost": True, "neck_block": "cg2", "pyramid": "atpf", "stem": "focus", "channels": 1},
        {
            "stem": "resnet",
            "pyramid": "atpf",
            "attention": "eca",
            "head": "anchor_free",
            "fusion": "bifpn",
        },
        {"backbone": "shufflenetv2", "pyramid": "sppcsp", "neck": "elan"},
        {"backbone": "darknet_tiny", "depths": (1, 2, 3, 1), "neck": "yolov3_tiny"},
    ],
    ids=["fpd", "cgnet", "resnet", "shufflenet", "tiny"],
)
def test_every_kind_of_block_is_exported_in_standard_operators(switches, tmp_path):
    design, rng = Architecture(**NARROW | switches), np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key in ("var", "scale", "weights"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        return rng.normal(0, max(4, np.prod(leaf.shape[:-1])) ** -0.5, leaf.shape).astype(
            np.float32
        )

    config = load_config("base")
    anchors = config.anchors.sizes[-len(design.strides) :] if design.head == "anchors" else None
    description = Description.from_config(config, (32, 64), design, "ab", anchors, [])
    write_model(
        tmp_path / "model",
        description,
        jax.tree.map_with_path(draw, Network(design, 2).variable_shapes()),
    )
    gaps = export_onnx(tmp_path / "model", tmp_path / "model.onnx")["differences"]
    assert gaps["pixels"] < 0.01
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert ([each.domain for each in model.opset_import], list(model.functions)) == ([""], [])


@pytest.mark.parametrize("seed", range(8))
def test_the_graphs_preprocessing_equals_the_hosts(seed):
    rng = np.random.default_rng(seed)
    window, tiling = (
        (100.0, 4000.0) if seed & 2 else None,
        Tiling(400, 600, 0.2) if seed & 4 else None,
    )
    how = Preprocessing(64, 96, 16 * (seed % 3), (1, 3)[seed & 1], window, tiling)
    description = Description(None, ("a",), None, how, 0.5, 9, (0.5,), [])
    stand_in = convert(
        lambda x: (x[:, 0, :4, :1].reshape(1, 1, 4) * 1.0, x[:, :1, 0, :1] * 1.0),
        [jax.ShapeDtypeStruct((1, *how.canvas_shape), np.uint8)],
    )
    model = assemble(description, stand_in)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("canvas"))
    session = open_session(model.SerializeToString(), 1)
    for shape in [(1, 1), (64, 96), (3, 400), *rng.integers(5, 400, (25, 2))]:
        image = noise(seed, *shape, rng.choice([1, 3, 4]))
        image = image.astype(np.uint16) * 17 if window else image
        (canvas,) = session.run(["canvas"], {"image": image})
        np.testing.assert_array_equal(canvas, how.to_canvas(image[..., :3]))


def test_the_manuals_lines_give_the_same_boxes(exported, fast_run, tmp_path, monkeypatch, capfd):
    (lines,) = re.findall(
        r"```python\n(import json.*?)```", (ROOT / "docs/onnx.md").read_text(), re.S
    )
    assert len(lines.strip().splitlines()) <= 10
    monkeypatch.chdir(tmp_path)
    shutil.copy(exported, "model.onnx")
    Image.fromarray(square(3)[0]).resize((80, 70)).save("steel.jpg")
    exec(lines, names := {})
    expected = Detector.load(fast_run)("steel.jpg")
    assert [names["classes"][i] for i in names["labels"]] == expected.labels != []
    np.testing.assert_allclose(names["boxes"], expected.boxes, atol=0.01)
    np.testing.assert_allclose(names["scores"], expected.scores, atol=1e-4)
    assert capfd.readouterr().err == ""
    with pytest.raises(Exception, match="the image needs tiles"):
        names["session"].run(None, {"image": noise(0, 64, 640, 1)})


def test_a_detector_gives_the_same_on_images_and_tiles(exported, fast_run):
    images = [square(1)[0], np.hstack([square(i)[0] for i in range(9)]), square(2)[0][:, :60]]
    for options in ({}, {"tile": 70}):
        ours, theirs = (Detector.load(model, **options) for model in (fast_run, exported))
        assert ours.description == theirs.description
        for a, b in zip(ours(images, 0.05), theirs(images, 0.05), strict=True):
            assert_same(a, b)
    assert_same(ours(images[0]), theirs(images[0]))
    assert len(theirs(images[0], 1)) == 0


def test_eval_and_predict_need_neither_jax_nor_tensorflow(exported, fast_run, squares, tmp_path):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['jax', 'flax', 'tensorflow', 'onnx']));"
        "from stripjax.cli.main import main; sys.exit(main())"
    )

    def call(*words):
        return json.loads(
            subprocess.check_output([sys.executable, "-c", program, *words, "--json"])
        )

    summary = call("eval", exported, "--data", squares, "--splits", fast_run / "splits")
    assert summary["map50_95"] == pytest.approx(results(fast_run)["test"]["map50_95"], abs=1e-3)
    assert len(call("predict", exported, squares, "--out", tmp_path)["images"]) == 80


def test_your_own_module_with_a_window(undisturbed, tmp_path):
    description, variables = read_model(undisturbed / "model.safetensors")
    write_model(tmp_path / "deep", description.with_window((0, 4080)), variables)
    export_onnx(tmp_path / "deep", tmp_path / "deep.onnx", Small(2))
    pixels = square(5)[0]
    expected = Detector.load(undisturbed, Small(2))(pixels, 0.001).select([0])
    for image in (pixels, pixels.astype(np.uint16) * 16):
        assert_same(Detector.load(tmp_path / "deep.onnx")(image, 0.001).select([0]), expected)


@pytest.mark.parametrize("change", [{"votes": 0}, {"nms_iou": 0.99}, "weights"], ids=str)
def test_an_export_that_differs_is_refused(change, fast_run, tmp_path, command, monkeypatch):
    def spoilt(description, network):
        if change == "weights":
            kernel = max(network.graph.initializer, key=lambda tensor: tensor.ByteSize())
            kernel.raw_data = (onnx.numpy_helper.to_array(kernel) * 1.1).tobytes()
            return assemble(description, network)
        return assemble(dataclasses.replace(description, **change), network)

    monkeypatch.setattr(writing, "assemble", spoilt)
    status, _, err = command("export", fast_run, "--format", "onnx", "--out", tmp_path / "m.onnx")
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "differs from it by" in err


def test_int8_reports_what_it_loses(fast_run, squares, exported, tmp_path, command, monkeypatch):
    words = ["export", fast_run, "--format", "onnx", "--int8", squares, "--json", "--out"]
    loss = json.loads(command(*words, tmp_path / "m.onnx")[1])["int8"]
    assert loss["float32_map50"] == pytest.approx(results(fast_run)["val"]["map50"], abs=1e-3)
    scoring = ["--data", squares, "--splits", fast_run / "splits", "--split", "val", "--json"]
    assert (
        json.loads(command("eval", tmp_path / "m.onnx", *scoring)[1])["map50_95"]
        == loss["map50_95"]
    )
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    monkeypatch.setattr(writing, "MOST_INT8_LOSS", -1)
    assert "int8 takes its validation mAP50" in command(*words, tmp_path / "n.onnx")[2]
    assert not (tmp_path / "n.onnx").exists()


def test_unusable_files_and_options(exported, fast_run, tmp_path):
    path = tmp_path / "m.onnx"
    with pytest.raises(InputError, match="no such model"):
        Detector.load(path)
    path.write_bytes(exported.read_bytes()[:999])
    with pytest.raises(InputError, match="damaged"):
        Detector.load(path)
    foreign = onnx.load(exported)
    del foreign.metadata_props[:]
    onnx.save(foreign, path)
    with pytest.raises(InputError, match="not a stripjax model"):
        Detector.load(path)
    with pytest.raises(InputError, match="flips needs the JAX model"):
        Detector.load(exported, flips=True)
    with pytest.raises(InputError, match="only runs"):
        export_onnx(exported, path)
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        export_onnx(fast_run, tmp_path / "m.bin")
