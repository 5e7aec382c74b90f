"""What goes into a Detector and comes out of `stripjax predict`, with a stand-in for a network."""

import csv
import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ink_detector, noise
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from stripjax import Detector, InputError

NAME = '=1+1, "ink"'


def spot(x):
    pixels = np.zeros((64, 200), np.uint8)
    pixels[10:30, x : x + 20] = 255
    return pixels


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with three frames in `in`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Detector, "load", lambda *_, **__: ink_detector(name=NAME))
    (tmp_path / "in" / "deep").mkdir(parents=True)
    for x, name in enumerate(["a[1].png", "b.png", "deep/b.png"]):
        Image.fromarray(spot(50 * x)).save(tmp_path / "in" / name)
    return tmp_path


@pytest.mark.parametrize(
    ("given", "lefts"),
    [
        ("in", [0, 50, 100]),
        ("in/**", [0, 50, 100]),
        ("in/**/b.png", [50, 100]),
        ("in/b*", [50]),
        (["in/deep", "in/a[1].png", spot(7)], [100, 0, 7]),
    ],
)
def test_folders_and_patterns(folder, given, lefts):
    assert [found.boxes[0, 0] for found in ink_detector()(given)] == lefts


def test_a_search_that_finds_nothing_is_refused(folder, command):
    with pytest.raises(InputError, match=r"in/\*.jpg: matches no images"):
        ink_detector()("in/*.jpg")
    assert command("predict", "model", "typo", "--out", "out")[0] == 2
    assert not (folder / "out").exists()


def test_an_unreadable_file_costs_only_itself(folder, command):
    (folder / "in" / "a0.png").write_bytes((folder / "in" / "b.png").read_bytes()[:60])
    status, out, err = command("predict", "model", "in", "gone.png", "--out", "out", "--json")
    saved = json.loads((folder / "out" / "predictions.json").read_text())
    assert (status, json.loads(out)) == (2, saved)
    assert [image["detections"][0]["box"][0] for image in saved["images"]] == [0, 50, 100]
    assert [error["path"] for error in saved["errors"]] == ["in/a0.png", "gone.png"]
    assert "in/a0.png: cannot read" in err
    with pytest.raises(InputError, match="a0"):
        ink_detector()("in")


def test_texts_stay_texts_in_the_csv(folder, command):
    shutil.copy("in/b.png", "@home.png")
    assert command("predict", "model", "@home.png", "--out", "out", "--save", "csv")[0] == 0
    (path,) = (folder / "out").iterdir()
    with path.open(newline="") as file:
        assert list(csv.reader(file))[1:] == [
            ["'@home.png", f"'{NAME}", "1.0000", "50.00", "10.00", "70.00", "30.00"]
        ]


def test_no_output_replaces_an_input_or_another(folder, command):
    inputs = [
        "in/b.detections.jpg",
        "in/predictions.csv",
        "in/B.png",
        "in/b-2.png",
        "x" * 251 + ".png",
    ]
    for name in inputs:
        shutil.copy("in/b.png", name) if not (folder / name).exists() else None
    out = command("predict", "model", "in/b.png", "in/deep", *inputs, "--out", "in", "--json")[1]
    assert len({image["picture"].casefold() for image in json.loads(out)["images"]}) == 7
    assert {(folder / name).read_bytes() for name in inputs} == {(folder / "in/b.png").read_bytes()}
    assert (folder / "in" / "predictions-2.csv").exists()


def test_an_interrupted_call_leaves_the_earlier_tables(folder, command, monkeypatch):
    words = ["predict", "model", "in", "--out", "out", "--save", "json", "csv"]
    command(*words)
    before = {path: path.read_bytes() for path in (folder / "out").iterdir()}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("stripjax.inference.detector.join", interrupt)
    assert command(*words)[0] == 130
    assert {path: path.read_bytes() for path in (folder / "out").iterdir()} == before


def test_coco_results_serve_pycocotools_and_eval(folder, command):
    names = ["a[1].png", "b.png"]
    truth = {
        "categories": [{"id": 3, "name": "other"}, {"id": 7, "name": NAME}],
        "images": [
            {"id": 5 + i, "file_name": n, "height": 64, "width": 200} for i, n in enumerate(names)
        ],
        "annotations": [
            {
                "id": i + 1,
                "image_id": 5 + i,
                "category_id": 7,
                "bbox": [50 * i, 10, 20, 20],
                "area": 400,
                "iscrowd": 0,
            }
            for i in range(2)
        ],
    }
    shutil.rmtree("in/deep")
    (folder / "in" / "truth.json").write_text(json.dumps(truth))
    for flags in ([], ["--ids-from", "in"]):
        assert command("predict", "model", "in", "--out", "out", *flags)[0] == 0
        words = ["eval", "--predictions", "out/predictions.coco.json", "--data", "in", "--json"]
        summary = json.loads(command(*words, "--threshold", 0.5)[1])
        assert (summary["map50_95"], summary["frames"]["missed_share"]) == (1, 0)
    coco = COCO("in/truth.json")
    judge = COCOeval(coco, coco.loadRes("out/predictions.coco.json"), "bbox")
    for step in (judge.evaluate, judge.accumulate, judge.summarize):
        step()
    assert judge.stats[0] == pytest.approx(1)


@pytest.mark.parametrize(
    "image", [spot(0), spot(0)[:, :64], "gone.png"], ids=["tiled", "whole", "unread"]
)
def test_a_stream_reads_only_a_little_ahead(image):
    taken = itertools.count()
    endless = (image for _ in itertools.islice(taken, 2000))
    assert len(list(itertools.islice(ink_detector().attempt(endless), 100))) == 100
    assert next(taken) < 130


def test_threads_share_one_detector(run):
    detector = Detector.load(run)
    jobs = [([noise(i, 128, 128 + 60 * i)] * (1 + i % 3), 0.001 * i) for i in range(12)]

    def call(job):
        return [found.to_json() for found in detector(*job)]

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(call, jobs))
    assert together == list(map(call, jobs))
    assert together[1][0]
