"""The augmentation, judged by its pictures: boxes must stay on the pixels that they label."""

import colorsys

import jax
import numpy as np
import pytest
from helpers import noise, random_boxes, write_labelled
from PIL import Image

from stripjax import load_config
from stripjax.data.augment import Augmentation, augment
from stripjax.data.colour import equalise, scale_hsv
from stripjax.data.images import FILL
from stripjax.data.order import Order
from stripjax.data.pipeline import choose_pipeline
from stripjax.data.reading import read_dataset
from stripjax.data.sources import Sources

SHAPE = (64, 96)
SSIE = ("crop", "translate", "brightness", "noise", "rotate", "mirror", "cutout", "equalise")


def settings(shape=SHAPE, ssie=(), **values):
    """Only the named operations are on."""
    section = dict.fromkeys(load_config("base").augment.keys(), 0.0) | {"strength": 1} | values
    section["ssie"] = {name: float(name in ssie) for name in SSIE} | {"copies": 3 * bool(ssie)}
    return Augmentation.from_config(section, shape)


def batch(folder, augmentation, size=16, channels=3, calm=False):
    sources = Sources(read_dataset(folder).samples, augmentation.shape, channels)
    plan = Order(0, len(sources), size, augmentation.ssie.copies).plan(0)
    plan.calm[:] = calm
    loaded = jax.tree.map(lambda *a: np.stack(a), *map(sources.load, range(len(sources))))
    chosen = jax.tree.map(lambda column: column[plan.indices], loaded)
    return jax.device_get(jax.jit(augment, static_argnums=0)(augmentation, chosen, plan)), plan


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    """Black images of mixed sizes, each with one box painted in its class's colour channel."""
    folder, rng = tmp_path_factory.mktemp("painted"), np.random.default_rng(0)
    for i, (height, width) in enumerate([(64, 96), (40, 50), (200, 120), (90, 300)] * 3):
        x1, y1, x2, y2 = box = (
            rng.uniform((0.1, 0.1, 0.6, 0.6), (0.4, 0.4, 0.9, 0.9)) * ((width, height) * 2) // 1
        )
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[int(y1) : int(y2), int(x1) : int(x2), i % 3] = 255
        write_labelled(folder, f"{i:02}", pixels, [("abc"[i % 3], box)])
    return folder


@pytest.fixture
def single(tmp_path):
    pixels = noise(0, *SHAPE, 3) // 2 + 40
    write_labelled(tmp_path, "only", pixels, [("a", (10, 8, 50, 40))])
    return tmp_path, pixels


MOVES = {
    "mosaic": 1.0,
    "scale": 0.5,
    "translate": 0.1,
    "flip_horizontal": 0.5,
    "flip_vertical": 0.5,
}


@pytest.mark.parametrize(
    ("augmentation", "filled"),
    [
        (settings(**MOVES), 0.97),
        (settings(**MOVES, transpose=0.5), 0.97),
        (settings(**MOVES | {"mosaic": 0.5}, ssie=("crop", "translate", "mirror")), 0.97),
        (settings(scale=0.2, rotate=10.0, ssie=("rotate",)), 0.3),
    ],
)
def test_boxes_follow_their_pixels(painted, augmentation, filled):
    (images, all_boxes, all_labels, all_valid), _ = batch(painted, augmentation, 48)
    paint = images.astype(int) - images.min(-1, keepdims=True) > 127
    boxed = np.zeros_like(paint)
    for image, slot in np.argwhere(all_valid):
        x1, y1, x2, y2 = all_boxes[image, slot].round().astype(int)
        label = all_labels[image, slot]
        assert 0 <= x1 < x2 <= 96
        assert 0 <= y1 < y2 <= 64
        inner = paint[image, y1 + 1 : y2 - 1, x1 + 1 : x2 - 1, label]
        assert inner.sum() >= filled * inner.size
        boxed[image, max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1, label] = True
    assert all_valid.sum() >= 48
    assert (paint & ~boxed).sum() < 0.04 * paint.sum()  # slivers rightly lose their boxes


@pytest.mark.parametrize("flip", [0.0, 1.0])
def test_an_image_passes_through_exactly(single, flip):
    folder, pixels = single
    result, _ = batch(folder, settings(flip_horizontal=flip, flip_vertical=flip), 1)
    np.testing.assert_array_equal(result.images[0], pixels[::-1, ::-1] if flip else pixels)
    assert result.boxes[result.valid].tolist() == [[46, 24, 86, 56] if flip else [10, 8, 50, 40]]


def test_transposing_swaps_rows_and_columns(tmp_path):
    pixels = noise(0, 64, 64, 3)
    write_labelled(tmp_path, "only", pixels, [("a", (10, 8, 50, 40))])
    result, _ = batch(tmp_path, settings((64, 64), transpose=1.0), 1)
    np.testing.assert_array_equal(result.images[0], pixels.swapaxes(0, 1))
    assert result.boxes[result.valid].tolist() == [[8, 10, 40, 50]]


def test_mixup_blends_two_images_and_keeps_the_boxes_of_both(tmp_path):
    for i in range(2):
        write_labelled(
            tmp_path, str(i), np.full(SHAPE, 200 * i, np.uint8), [("ab"[i], (9, 9, 30, 30))]
        )
    result, plan = batch(tmp_path, settings(mixup=0.5), 32, channels=1)
    assert set(result.valid.sum(1)) == {1, 2}
    for image, labels, valid, indices in zip(result.images, *result[2:], plan.indices, strict=True):
        assert labels[valid].tolist() == indices[[0, -1]][: valid.sum()].tolist()
        np.testing.assert_allclose(
            image, 200 * labels[valid].mean(), atol=20 * np.ptp(labels[valid])
        )


def test_the_calm_end_frames_each_image_as_inference_does(single):
    folder, pixels = single
    wild = settings(mosaic=1.0, mixup=1.0, transpose=1.0, scale=0.5, translate=0.2, rotate=30.0)
    result, _ = batch(folder, wild, 2, calm=True)
    np.testing.assert_array_equal(result.images, [pixels] * 2)
    assert result.boxes[result.valid].tolist() == [[10, 8, 50, 40]] * 2
    order = Order(0, 40, 4, 0, calm_from=1.5)
    assert [order.plan(step).calm.all() for step in (0, 14, 15, 99)] == [False, False, True, True]


def test_a_small_image_is_enlarged_as_pillow_does_it_and_centred(single):
    folder, pixels = single
    result, _ = batch(folder, settings((192, 192)), 1)
    expected = np.full((192, 192, 3), FILL)
    expected[32:160] = Image.fromarray(pixels).resize((192, 128), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(result.images[0], expected, atol=1)
    assert result.boxes[result.valid].tolist() == [[20, 48, 100, 112]]


def test_a_mosaic_of_one_image_is_that_image_tiled(single):
    folder, pixels = single
    result, _ = batch(folder, settings(mosaic=1.0))
    meetings = set()
    for image in result.images:
        y, x = np.argwhere((image == pixels[0, 0]).all(-1))[0]
        np.testing.assert_array_equal(image, np.roll(pixels, (y, x), (0, 1)))
        meetings.add((y, x))
    assert len(meetings) > 12


def test_boxes_that_are_mostly_out_of_view_are_dropped(tmp_path):
    write_labelled(tmp_path, "only", noise(0, *SHAPE), [("a", (0, 0, 30, 30))])
    result, _ = batch(tmp_path, settings(translate=0.5), 200, 1)
    kept = result.boxes[result.valid & (result.labels == 0)]
    visible = (kept[:, 2:] - kept[:, :2]).prod(1) / 900
    assert 0.1 < visible.min() < 0.15


def test_a_scratch_of_2_by_500_pixels_is_a_target_however_it_is_shrunk(tmp_path):
    write_labelled(tmp_path, "only", noise(0, 640, 960), [("a", (479, 70, 481, 570))])
    result, _ = batch(tmp_path, settings(scale=0.5, translate=0.1), 20, 1)
    assert (result.valid.sum(1) == 1).all()


@pytest.mark.parametrize("operation", SSIE)
def test_each_ssie_operation_makes_fixed_variants_and_spares_the_original(single, operation):
    folder, pixels = single
    result, plan = batch(folder, settings(ssie=(operation,)), 24)
    groups = [result.images[plan.variants[:, 0] == variant].astype(int) for variant in range(4)]
    assert (groups[0] == pixels).all()
    for group in groups[1:]:
        change = group[0] - pixels
        assert change.any()
        assert len(group) > 1
        if operation == "noise":  # the strength is fixed, and the grain is new each time
            assert 1.9 < change.std() < 10.2
            assert (group[1] - pixels).std() == pytest.approx(change.std(), rel=0.1)
            continue
        assert (group == group[0]).all()
        if operation == "mirror":
            assert (group[0] == pixels[:, ::-1]).all()
        elif operation == "brightness":
            np.testing.assert_allclose(group[0], pixels * (group[0].sum() / pixels.sum()), atol=1)
        elif operation == "cutout":
            assert (group[0][change != 0] == FILL).all()
            assert 0.005 < change.any(-1).mean() < 0.07


def test_hsv_gains_equal_colorsys():
    rng = np.random.default_rng(0)
    pixels = noise(0, 1, 200, 3).astype(float)
    pixels[0, :3] = np.array([[0], [90], [255]])
    for gains in rng.uniform(0.5, 1.7, (5, 3)):
        expected = []
        for pixel in pixels[0]:
            hue, saturation, value = np.array(colorsys.rgb_to_hsv(*pixel)) * gains
            expected.append(colorsys.hsv_to_rgb(hue % 1, min(saturation, 1), min(value, 255)))
        np.testing.assert_allclose(scale_hsv(pixels, gains)[0], expected, atol=1e-2)
        grey = pixels[..., :1]
        as_colour = scale_hsv(grey.repeat(3, -1), gains)
        np.testing.assert_allclose(scale_hsv(grey, gains).repeat(3, -1), as_colour)


def test_equalisation_ignores_the_padding():
    image = np.zeros((2, 3, 1), np.uint8)
    image[:, :2, 0] = [[10, 20], [20, 30]]
    assert equalise(image, np.array([2, 2]))[:, :2, 0].tolist() == [[64, 191], [191, 255]]


def test_there_is_room_for_every_box_of_a_crowded_image(tmp_path):
    boxes = random_boxes(np.random.default_rng(0), 400, 96, 64)
    write_labelled(tmp_path, "crowded", noise(0, *SHAPE), [("a", box) for box in boxes])
    result, _ = batch(tmp_path, settings(), 1, 1)
    np.testing.assert_allclose(result.boxes[result.valid], boxes, atol=1e-4)


@pytest.mark.parametrize("augment_on", ["device", "host"])
def test_both_pipelines_give_the_same_batches_from_any_step(painted, augment_on):
    augmentation = settings(**MOVES, hue=0.1, saturation=0.5, value=0.4, rotate=5.0, ssie=SSIE)
    sources = Sources(read_dataset(painted).samples, SHAPE, 3)
    order = Order(5, len(sources), 8, augmentation.ssie.copies)

    def batches(kind, start):
        pipeline = choose_pipeline(kind, augment_on, sources, order, augmentation)
        assert pipeline.name.startswith(kind)
        store, finish = pipeline.store(), jax.jit(pipeline.finish)
        return [jax.device_get(finish(store, feed)) for feed in pipeline.feeds(start, 5)]

    for resident, streamed in zip(batches("resident", 0)[2:], batches("tfdata", 2), strict=True):
        # Two compilers may round a product differently.
        np.testing.assert_allclose(streamed.images, resident.images, atol=1)
        assert (streamed.images != resident.images).mean() < 1e-3
        np.testing.assert_allclose(streamed.boxes, resident.boxes, atol=1e-3)
        np.testing.assert_equal(streamed[2:], resident[2:])


def test_auto_streams_only_data_that_does_not_fit(painted, monkeypatch):
    sources = Sources(read_dataset(painted).samples, SHAPE, 3)
    parts = sources, Order(0, len(sources), 8, 0), settings()
    assert choose_pipeline("auto", "auto", *parts).name == "resident"
    monkeypatch.setattr(Sources, "nbytes", 10**15)
    assert choose_pipeline("auto", "auto", *parts).name.startswith("tfdata")
