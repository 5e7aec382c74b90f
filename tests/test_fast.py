"""The `fast` config: what it chooses for a dataset, and whole runs."""

import json
import signal

import gradients as worker
import numpy as np
import pytest
from helpers import fast_config, history, noise, outcome, results, sample, square, write_labelled
from processes import before_call

import stripjax
from stripjax import Detector, InputError, load_config, twin
from stripjax.data.augment import Augmentation
from stripjax.parity import compare_network
from stripjax.training.adapt import adapted, fitting_size
from stripjax.training.display import Display


def images(count, shape, side):
    return [sample([0, 0, side, 2 * side], [0], shape=shape)] * count


@pytest.mark.parametrize(
    ("samples", "size"),
    [
        (images(9, (200, 200), 20), (192, 192)),
        (images(9, (128, 128), 40), (128, 128)),  # not enlarged for nothing
        (images(9, (128, 128), 5), (192, 192)),  # but for tiny defects
        (images(9, (1000, 2048), 64), (384, 768)),
        (images(9, (1000, 2048), 400), (128, 288)),
        (images(9, (256, 1600), 16), (256, 1600)),
        ([sample([0, 0, 1600, 16], [0], shape=(256, 1600))], (160, 928)),  # the head's longest
        (images(9, (3000, 3000), 6), (640, 640)),
        (images(9, (20, 4000), 10), (64, 4000)),
        (images(9, (320, 480), 20) + images(9, (480, 320), 20), (480, 480)),
        (images(50, (200, 200), 20) + images(1, (4000, 4000), 400), (192, 192)),
        (images(9, (200, 200), 20) + [sample([], [], shape=(200, 200))] * 99, (192, 192)),
    ],
)
def test_the_size_follows_the_images_and_their_thin_boxes(samples, size):
    assert fitting_size(samples) == size


def test_updates_grow_with_the_data_and_given_values_stay():
    config, updates = load_config("fast"), []
    for count in (80, 1439, 100_000):
        chosen, _ = adapted(config, images(count, (200, 200), 20), grey=False)
        updates.append(chosen.epochs * count / chosen.batch_size)
        assert 10 <= chosen.epochs / chosen.validate_every <= 20
    assert 3000 < updates[0] < updates[1] < updates[2] < 200_000
    assert (chosen.model.channels, config.model.channels) == (3, "auto")
    config.epochs, config.image_size = 7, 64
    chosen, _ = adapted(config, images(9, (200, 200), 20), grey=True)
    assert (chosen.epochs, chosen.image_size, chosen.model.channels) == (7, 64, 1)


@pytest.mark.parametrize(("epochs", "share"), [(15, 0.25), (60, 1), (500, 1)])
def test_a_short_run_gets_gentler_augmentation(epochs, share):
    config = load_config("fast")
    config.epochs = epochs
    chosen, _ = adapted(config, images(9, (200, 200), 20), grey=True)
    used = Augmentation.from_config(chosen.augment, (192, 192))
    for key in ("mixup", "scale", "translate", "value"):
        assert getattr(used, key) == pytest.approx(share * config.augment[key])
    assert (used.mosaic, used.flip_vertical) == (config.augment.mosaic, 0.5)


def test_info_describes_the_network_for_the_given_images(command, tmp_path):
    alone = json.loads(command("info", "--config=fast", "--json")[1])
    assert alone["parameters"] <= 3e6
    for i in range(20):
        write_labelled(tmp_path, str(i), noise(i, 70, 300, 3), [("pit", (5, 5, 30, 25))])
    info = json.loads(
        command("info", "--config=fast", f"--config.data.path={tmp_path}", "--json")[1]
    )
    assert info["image_size"] == [64, 288]
    assert info["parameters"] > alone["parameters"]  # a colour stem


def test_a_run_learns_and_validates_only_now_and_then(fast_run):
    rows, config = history(fast_run), json.loads((fast_run / "config.json").read_text())
    assert (config["image_size"], config["model"]["channels"]) == ([64, 64], 1)
    assert [row["epoch"] for row in rows] == list(range(1, 42))
    assert [row["epoch"] for row in rows if "val_map50" in row] == [*range(3, 41, 3), 41]
    assert rows[-1]["edges_loss"] < rows[0]["edges_loss"]
    assert results(fast_run)["test"]["map50"] > 0.9
    pixels, [(label, box)] = square(5)
    found = Detector.load(fast_run)(pixels)
    assert found.labels[0] == label
    np.testing.assert_allclose(found.boxes[0], box, atol=4)


@pytest.mark.usefixtures("optimised")
def test_a_run_stopped_between_validations_ends_bit_identical(
    fast_run, squares, tmp_path, monkeypatch
):
    config = fast_config(squares)
    for steps in (8, 8 * 32 + 3):  # at an epoch's end before any validation; then in the calm end
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            interrupt = lambda: signal.raise_signal(signal.SIGINT)  # noqa: E731
            before_call(Display, "advance", steps, interrupt, patch.setattr)
            stripjax.train(config, tmp_path)
    assert len(history(tmp_path)) == 33
    stripjax.train(config, tmp_path)
    assert outcome(tmp_path) == outcome(fast_run)


def test_a_trained_model_in_pytorch_and_as_a_start(fast_run, squares, command, tmp_path):
    assert command("export", fast_run, "--format=torch", "--out", tmp_path / "m.pt")[0] == 0
    assert twin.Model.load(tmp_path / "m.pt").anchors is None
    config = fast_config(squares)
    result = compare_network(config, tmp_path / "m.pt", precisions=["float64"], steps=6)
    assert result.passed, str(result)
    assert [found.name for found in result.select("float64", "loss")] == ["box", "edges", "classes"]
    assert len(result.notes) == 1  # so no layer went unpaired
    with pytest.raises(InputError, match="epochs: the twin"):
        twin.Optimiser(twin.Model.load(fast_run), load_config("fast"), 9)

    config.init_from, config.epochs = str(fast_run), 1
    assert stripjax.train(config, tmp_path / "more")["test"]["map50"] > 0.9


def test_two_devices_give_the_gradients_of_one(squares):
    built = worker.build(fast_config(squares), None)
    one, two = (worker.gradients(*built, "float64", "jit", devices) for devices in (1, 2))
    for key, array in one.items():
        np.testing.assert_allclose(two[key], array, atol=1e-9 * abs(array).max(), err_msg=key)
