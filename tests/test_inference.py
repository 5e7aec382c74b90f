"""`Detector`, `stripjax predict` and `stripjax eval`, on the tiny run's model."""

import dataclasses
import json
import logging
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import noise, write_labelled
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from stripjax import Detector, InputError
from stripjax.inference.preprocessing import Preprocessing


@pytest.fixture(scope="module")
def detector(run):
    return Detector.load(run)


@pytest.fixture
def path(steel):
    return steel / "images" / "patches_1.png"


def assert_same(a, b):
    assert len(a) > 0
    assert a.labels == b.labels
    np.testing.assert_allclose(a.boxes, b.boxes, atol=1e-2)
    np.testing.assert_allclose(a.scores, b.scores, atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_a_box_on_the_canvas_maps_back_onto_the_same_pixels(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(60, 700, 2)
    x1, y1, x2, y2 = box = (
        rng.uniform((0, 0, 0.7, 0.7), (0.3, 0.3, 1, 1)) * ((width, height) * 2) // 1
    )
    image = np.zeros((height, width, 1), np.uint8)
    image[int(y1) : int(y2), int(x1) : int(x2)] = 255
    preprocessing = Preprocessing(224, 320, 16, 3)
    canvas = preprocessing.to_canvas(image)
    assert canvas.shape == (256, 352, 3)
    assert (canvas[:16] == 114).all()
    rows, columns = np.nonzero(canvas[..., 0] > 127)
    found = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    canvas_pixel = max(height / 224, width / 320)
    np.testing.assert_allclose(
        preprocessing.to_image(found, image.shape)[0], box, atol=canvas_pixel
    )


def test_paths_arrays_and_batches_agree(detector, path):
    picture, expected = Image.open(path), detector(path, 0.05)
    assert (np.diff(expected.scores) <= 0).all()
    assert expected.scores.min() > 0.05
    arrays = [np.asarray(picture.convert(mode)) for mode in ("L", "RGB", "RGBA")]
    for image in (str(path), *arrays):
        assert_same(detector(image, 0.05), expected)
    for images in ([path, *arrays] * 3 + [path], np.stack([arrays[1]] * 3)):
        found = detector(images, 0.05)
        assert len(found) == len(images)
        for each in found:
            assert_same(each, expected)
    assert detector([]) == []


def test_prepared_images_serve_only_the_model_they_are_for(detector, path):
    prepared = detector.prepare([path, path])
    for found in (detector(prepared[0], 0.05), *detector(prepared, 0.05)):
        assert_same(found, detector(path, 0.05))
    other = dataclasses.replace(detector.description.preprocessing, border=32)
    with pytest.raises(InputError, match="another size"):
        detector(dataclasses.replace(prepared[0], preprocessing=other))


def test_another_size_scales_the_boxes_and_compiles_nothing(detector, path, caplog):
    pixels = np.asarray(Image.open(path))
    small = detector(pixels, 0.1)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        large = detector(np.asarray(Image.open(path).resize((160, 160))), 0.1)
    assert not caplog.messages
    np.testing.assert_allclose(large.boxes[0], 1.25 * small.boxes[0], atol=3)


@pytest.mark.parametrize(
    "array", [np.zeros((8, 8)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8), np.uint8)]
)
def test_unusable_arrays(detector, array):
    with pytest.raises(InputError, match="needs uint8"):
        detector(array)


def test_a_model_file_is_enough_and_needs_no_training_code(run, path, tmp_path, detector):
    shutil.copy(run / "model.safetensors", tmp_path / "line.safetensors")
    program = (
        "import json, sys, stripjax;"
        "found = stripjax.Detector.load(sys.argv[1])(sys.argv[2], 0.05);"
        "print(json.dumps([found.to_json(), list(sys.modules)]))"
    )
    words = [sys.executable, "-c", program, tmp_path / "line.safetensors", path]
    found, modules = json.loads(subprocess.check_output(words))
    assert found == detector(path, 0.05).to_json()
    heavy = ("stripjax.training", "optax", "orbax", "tensorflow", "tensorboardX", "ml_collections")
    assert not [name for name in modules if name.startswith(heavy)]


def test_unusable_model_files(run, tmp_path):
    source, path = run / "model.safetensors", tmp_path / "model.safetensors"
    with pytest.raises(InputError, match="no such model"):
        Detector.load(tmp_path)
    path.write_bytes(source.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        Detector.load(path)
    save_file(load_file(source), path)
    with pytest.raises(InputError, match="not a stripjax model"):
        Detector.load(path)
    with safe_open(source, "numpy") as file:
        header = json.loads(file.metadata()["stripjax"]) | {"format_version": 99}
    save_file(load_file(source), path, {"stripjax": json.dumps(header)})
    with pytest.raises(InputError, match="version 99 needs a newer"):
        Detector.load(path)


def test_predict_keeps_images_of_one_name_apart(command, run, path, tmp_path, detector):
    for name in ("a/x.png", "b/x.png"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(path, tmp_path / name)
    for _ in range(2):  # the second call must not take the first one's pictures for input
        words = ["predict", run, tmp_path, "--out", tmp_path / "a", "--threshold", 0.05, "--json"]
        status, out, _ = command(*words)
        images = json.loads(out)["images"]
        assert status == 0
        assert [i["path"] for i in images] == [str(tmp_path / n) for n in ("a/x.png", "b/x.png")]
    assert json.loads((tmp_path / "a" / "predictions.json").read_text()) == {
        "images": images,
        "errors": [],
    }
    assert len({image["picture"] for image in images}) == 2
    assert np.ptp(np.asarray(Image.open(images[0]["picture"])), axis=-1).max() > 50  # in colour
    assert (tmp_path / "a" / "x.png").read_bytes() == path.read_bytes()
    expected = detector(path, 0.05)
    np.testing.assert_allclose(
        [d["box"] for d in images[1]["detections"]], expected.boxes, atol=0.01
    )
    assert expected.labels[0] in command("predict", run, path, "--threshold", 0.05)[1]


def test_eval_repeats_the_runs_scores_on_the_runs_split(command, run, steel, optimised):
    results = json.loads((run / "results.json").read_text())
    assert json.loads(command("eval", run, "--data", steel, "--json")[1]) == results["test"]
    words = ["eval", run, "--data", steel, "--splits", run / "splits", "--split", "val"]
    assert json.loads(command(*words, "--json")[1]) == results["val"]
    assert f"{results['val']['map50']:.3f}" in command(*words)[1]


def test_eval_reads_the_runs_data_as_the_run_did(command, run, steel, tmp_path):
    run, data = (shutil.copytree(folder, tmp_path / folder.name) for folder in (run, steel))
    (data / "annotations" / f"{(run / 'splits/test.txt').read_text().split()[0]}.xml").unlink()
    assert "is not a labelled image" in command("eval", run, "--data", data)[2]
    config = json.loads((run / "config.json").read_text())
    config["data"].update(path=str(data), unlabelled="clean")
    (run / "config.json").write_text(json.dumps(config))
    assert json.loads(command("eval", run, "--data", data, "--json")[1])["images"] == 12


def test_eval_does_not_score_training_images_unasked(command, run, steel, tmp_path):
    shutil.copy(run / "model.safetensors", tmp_path)
    status, _, err = command("eval", tmp_path, "--data", steel)
    assert status == 2
    assert "was trained on part of it" in err
    out = command("eval", tmp_path, "--data", steel, "--split", "all", "--json")[1]
    assert json.loads(out)["images"] == 120


def test_eval_refuses_a_test_list_that_the_run_trained_on(command, run, steel, tmp_path):
    shutil.copy(run / "splits" / "train.txt", tmp_path / "test.txt")
    status, _, err = command("eval", run, "--data", steel, "--splits", tmp_path)
    assert status == 2
    assert "96 of its test images" in err


def test_eval_takes_other_images_with_the_same_names_for_new_data(command, run, steel, tmp_path):
    for image in steel.glob("images/*"):
        write_labelled(tmp_path, image.stem, noise(0, 20, 20), [("patches", (1, 1, 9, 9))])
    assert json.loads(command("eval", run, "--data", tmp_path, "--json")[1])["images"] == 120


def test_eval_matches_classes_by_name(command, run, path, detector, tmp_path):
    best = detector(path, 0.05)
    write_labelled(tmp_path, "new", np.asarray(Image.open(path)), [(best.labels[0], best.boxes[0])])
    write_labelled(tmp_path, "odd", noise(0, 50, 50) // 99 + 130, [("a new kind", (1, 1, 9, 9))])
    rows = json.loads(command("eval", run, "--data", tmp_path, "--json")[1])["per_class"]
    assert (rows[best.labels[0]]["ap50"], rows["a new kind"]["ap50"]) == (1, 0)
