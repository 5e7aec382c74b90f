"""The grid, what a run trains on, and joining across seams."""

import json
from collections import Counter

import numpy as np
import pytest
from helpers import (
    Small,
    ink_detector,
    random_boxes,
    sample,
    square,
    train_small,
    write_labelled,
)
from PIL import Image, ImageDraw

from stripjax import Detections, Detector, load_config
from stripjax.data.order import Order
from stripjax.data.reading import read_dataset
from stripjax.data.sources import Sources
from stripjax.data.tiles import Tiling, training_tiles
from stripjax.inference.seams import join
from stripjax.training.adapt import adapted


@pytest.mark.parametrize("seed", range(20))
def test_the_grid_covers_a_frame_and_shows_small_boxes_whole(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(20, 900, 2).tolist()
    tiling = Tiling(*rng.integers(32, 200, 2).tolist(), rng.uniform(0.05, 0.75))
    tiles, covered = tiling.windows((height, width)), np.zeros((height, width), bool)
    for x1, y1, x2, y2 in tiles:
        assert (y2 - y1, x2 - x1) == (min(tiling.height, height), min(tiling.width, width))
        covered[y1:y2, x1:x2] = True
    assert covered.all()
    assert tiles.max(0)[2:].tolist() == [width, height]
    sides = np.minimum(tiling.overlap * np.array([tiling.width, tiling.height]), (width, height))
    for corner in rng.uniform(0, (width, height) - sides, (50, 2)):
        assert ((tiles[:, :2] <= corner) & (tiles[:, 2:] >= corner + sides)).all(1).any()


def test_a_model_of_whole_images_tiles_only_much_larger_ones():
    tiling = Tiling.like([sample([], [], shape=(200, 200))] * 9, (192, 192), 0.5)
    counts = [
        len(tiling.windows(shape)) for shape in [(20, 20), (300, 300), (200, 6000), (400, 400)]
    ]
    assert counts == [1, 1, 59, 9]
    varied = [sample([], [], shape=(side, side)) for side in range(100, 1001, 100)]
    assert len(Tiling.like(varied, (192, 192), 0.5).windows((1000, 1000))) == 1


@pytest.mark.parametrize("shape", [(300, 500), (40, 700), (50, 50)])
def test_a_training_tile_has_the_pixels_of_its_boxes(shape, tmp_path):
    rng, pixels = np.random.default_rng(0), np.zeros(shape, np.uint8)
    boxes = (random_boxes(rng, 4, *shape[::-1]).round()).astype(int)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = 255
    write_labelled(tmp_path, "frame", pixels, [("a", box) for box in boxes])
    defective, clean = training_tiles(read_dataset(tmp_path).samples, Tiling(64, 64, 0.25), 0)
    sources = Sources([*defective, *clean], (64, 64), 1)
    assert defective
    for index, source in enumerate(sources.load_together(range(len(sources)))):
        assert max(source.size) == 64
        assert source.valid.any() == (index < len(defective)) == (source.image == 255).any()
        for x1, y1, x2, y2 in source.boxes[source.valid].astype(int):
            assert (source.image[y1:y2, x1:x2] == 255).all()


def test_each_epoch_has_every_defective_tile_and_new_clean_ones():
    order = Order(0, 16, 4, 0, clean=4, clean_pool=20)
    plans = np.concatenate([order.plan(step).indices for step in range(20)])
    for epoch in plans[:, 0].reshape(5, 16):
        assert sorted(epoch)[:12] == list(range(12))
    assert Counter(plans[plans[:, 0] >= 12, 0].tolist()) == dict.fromkeys(range(12, 32), 1)
    assert np.mean(plans[:, 1:] >= 12) == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize(
    ("name", "shape", "sides", "size", "tile"),
    [
        ("fast", (1000, 2048), (8, 20), (256, 256), 256),
        ("fast", (1000, 2048), (24, 24), (256, 256), 384),
        ("fast", (1000, 2048), (2, 20), (256, 256), 128),
        ("fast", (200, 6000), (16, 100), (224, 384), 384),
        ("fast", (1000, 2048), (200, 300), (128, 288), 0),
        ("fast", (200, 200), (20, 60), (192, 192), 0),
        ("cgnet_neu", (1000, 2048), (8, 20), None, -1),
        ("cgnet_neu", (375, 500), (8, 20), None, 0),
    ],
)
def test_what_is_chosen_for_frames(name, shape, sides, size, tile):
    frames = [sample([50, 50, 50 + sides[0], 50 + sides[1]], [0], shape=shape)] * 30
    config, diet = adapted(load_config(name), frames, grey=True)
    assert config.image_size == (size or load_config(name).image_size)
    assert config.tiles.size == (config.image_size if tile < 0 else tile)
    assert diet.clean / diet.per_epoch == pytest.approx(0.25 * bool(tile), abs=0.01)


def drawn(shape, lines, width=2):
    """A frame of lines (x1, y1, x2, y2, brightness), and the box of each."""
    frame, boxes = np.zeros(shape, np.uint8), []
    for *ends, brightness in lines:
        picture = Image.new("L", shape[::-1])
        ImageDraw.Draw(picture).line(ends, brightness, width)
        frame = np.maximum(frame, picture)
        boxes.append(list(picture.getbbox()))
    return frame, boxes


@pytest.mark.parametrize("seed", range(60))
def test_a_scratch_at_any_slant_is_one_box(seed):
    rng = np.random.default_rng(seed)
    frame, boxes = drawn((300, 500), [(*rng.integers((500, 300, 500, 300)).tolist(), 255)])
    found = ink_detector(overlap=(0.15, 0.25, 0.5)[seed % 3])(frame)
    np.testing.assert_allclose(found.boxes, boxes, atol=1)


@pytest.mark.parametrize("seed", range(20))
def test_neighbours_stay_apart(seed):
    x, y = np.random.default_rng(seed).integers(10, 90, 2).tolist()
    lines = [(x, y, x + 300, y, 255), (x, y + 5, x + 200, y + 5, 250)]  # side by side
    lines += [(x + 206, y + 5, x + 380, y + 5, 245)]  # and end to end
    lines += [(x + 6 * i, y + 30, x + 6 * i, y + 36, 240 - i) for i in range(30)]
    frame, boxes = drawn((150, 500), lines)
    np.testing.assert_allclose(
        sorted(ink_detector()(frame).boxes.tolist()), sorted(boxes), atol=0.01
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_threshold_only_filters(seed):
    rng, detector = np.random.default_rng(seed), ink_detector(0.5)
    frame = np.zeros((200, 400), np.uint8)
    for x1, y1, x2, _ in random_boxes(rng, 12, 400, 200).astype(int):
        frame[y1 : y1 + 9, x1:x2] = np.linspace(*rng.integers(130, 256, 2), x2 - x1)
    everything = detector(frame, 0)
    threshold = float(np.median(everything.scores)) - 1e-3
    assert detector(frame, threshold).to_json() == everything.above([threshold]).to_json()


def test_a_box_that_another_tile_does_not_confirm_scores_less_and_classes_never_join():
    def part(*labels):
        boxes = np.tile([60.0, 10, 80, 30], (len(labels), 1))
        return Detections(boxes, np.full(len(labels), 0.8), np.array(labels), ("a", "b"))

    found = join([part(0, 1), part(0)], np.array([[0, 0, 100, 100], [50, 0, 150, 100]]), 1)
    assert (found.labels, found.scores.tolist()) == (["a", "b"], [0.8, 0.4])


def test_ragged_pieces_of_a_scratch_are_joined_but_not_the_lane_beside():
    rows = [[[5, 20, 85, 30]], [[80, 23, 140, 33], [80, 29, 140, 39]]]
    parts = [
        Detections(np.array(r, float), np.full(len(r), 0.5), np.zeros(len(r), int), ("a",))
        for r in rows
    ]
    found = join(parts, np.array([[0, 0, 100, 100], [50, 0, 150, 100]]), 1)
    assert sorted(found.boxes[:, ::2].round().tolist()) == [[5, 140], [80, 140]]


def test_tiles_keep_their_scale_and_fill_batches_across_frames():
    frame, boxes = drawn((100, 300), [(10, 50, 281, 50, 255)], width=8)
    detector = ink_detector(tile=128)
    for found in detector([frame] * 4):
        np.testing.assert_allclose(found.boxes, boxes, atol=2)
    assert detector._engine.batches == [4, 4, 4]
    (small,) = detector.prepare([np.full((20, 40), 255, np.uint8)])
    assert (next(small.canvases()) == 255).sum() == 10 * 20


def test_a_frame_of_very_many_tiles_is_cut_as_it_goes(monkeypatch):
    frame, boxes = drawn((300, 500), [(5, 5, 490, 280, 255)])
    monkeypatch.setattr("stripjax.inference.inputs._MOST_BYTES", 10**4)
    (prepared,) = ink_detector().prepare([frame])
    assert prepared.nbytes == frame.nbytes
    np.testing.assert_allclose(ink_detector()(prepared).boxes, boxes, atol=1)


def strip(numbers):
    images, objects = zip(*map(square, numbers), strict=True)
    placed = [(name, np.add(box, (64 * i, 0) * 2)) for i, [(name, box)] in enumerate(objects)]
    return np.hstack(images), placed


def test_a_trained_model_tiles_a_strip_unasked(fast_run, tmp_path, command, optimised):
    write_labelled(tmp_path, "strip", *strip(range(100, 130)))

    def map50(*flags):
        return json.loads(command("eval", fast_run, "--data", tmp_path, "--json", *flags)[1])[
            "map50"
        ]

    assert map50() > 0.9
    assert map50("--tile", 0) < 0.1
    assert "tile: must be 32 or more" in command("predict", fast_run, tmp_path, "--tile", 8)[2]


def test_a_run_learns_from_tiles_and_is_scored_on_frames(brief, tmp_path, capsys):
    for i in range(30):
        pixels, objects = strip(range(3 * i, 3 * i + 3))
        pixels = np.pad(pixels, ((0, 0), (0, 70 + i)), constant_values=128)
        write_labelled(tmp_path / "frames", f"{i:02}", pixels, objects)
    brief.data.path, brief.epochs, brief.validate_every = str(tmp_path / "frames"), 25, 25
    brief.tiles.size, brief.augment.mosaic = 64, 0
    brief.optimiser.nominal_batch = 8
    test = train_small(brief, tmp_path / "run")["test"]
    assert "Tiles of 64x64 px" in capsys.readouterr().err
    assert (test["images"], test["boxes"]) == (3, 9)
    assert test["map50"] > 0.5
    assert Detector.load(tmp_path / "run", Small(2)).description.preprocessing.tiling.limit == 1
