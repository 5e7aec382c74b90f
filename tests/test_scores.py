import dataclasses
import json

import exports
import loops
import numpy as np
import pytest
from helpers import noise, random_boxes, sample, write_labelled
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from stripjax import Detections
from stripjax.evaluation.scores import confusion, score

CLASSES = ("a", "b", "c", "d")
SQUARE, FAR = (0, 0, 10, 10), (50, 50, 60, 60)


def detections(boxes, scores, class_ids):
    found = Detections(
        np.reshape(np.array(boxes, float), (-1, 4)),
        np.array(scores, float),
        np.array(class_ids, int),
        CLASSES,
    )
    return found.select(np.argsort(-found.scores, kind="stable"))


def random_case(seed):
    """Has empty images, a class with no truth, tied scores and over 100 of a class in an image."""
    rng, samples, found = np.random.default_rng(seed), [], []
    for i in range(25):
        count = rng.integers(8)
        boxes, labels = random_boxes(rng, count), rng.integers(3, size=count)
        copies = rng.integers(4, size=count)
        near = boxes.repeat(copies, 0) + rng.uniform(-1.9, 1.9, (copies.sum(), 4))
        stray = random_boxes(rng, 450 if i == 3 else rng.integers(4))
        guesses, scores = np.vstack([near, stray]), rng.random(len(near) + len(stray))
        if seed % 2:  # whole pixels give overlaps that fall exactly on a threshold
            boxes, guesses, scores = boxes.round(), guesses.round(), scores.round(1)
        samples.append(sample(boxes, labels, f"{i:03}"))
        class_ids = np.r_[labels.repeat(copies), rng.integers(4, size=len(stray))]
        found.append(detections(guesses, scores, class_ids))
    return samples, found


def entry(image, box, label):
    x1, y1, x2, y2 = map(float, box)
    return {"image_id": image, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}


def coco_results(samples, found):
    return [
        entry(s.name, box, label) | {"score": confidence}
        for s, f in zip(samples, found, strict=True)
        for box, confidence, label in zip(f.boxes, f.scores, f.class_ids, strict=True)
    ]


def pycocotools(samples, found):
    """mAP50, mAP50-95, and each class's AP at each IoU threshold."""
    boxes = [entry(s.name, *row) for s in samples for row in zip(s.boxes, s.labels, strict=True)]
    boxes += [
        entry(s.name, box, label) | {"iscrowd": 1} for s in samples for label, box in s.crowds
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": s.name} for s in samples],
        "categories": [{"id": i} for i in range(len(CLASSES))],
        "annotations": [{"id": i, "iscrowd": 0, "area": 1} | b for i, b in enumerate(boxes, 1)],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(coco_results(samples, found)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    per_class = evaluation.eval["precision"][..., 0, -1].mean(1).T
    return evaluation.stats[1], evaluation.stats[0], per_class


@pytest.mark.parametrize("seed", range(12))
def test_ap_equals_pycocotools(seed):
    samples, found = random_case(seed)
    summary = score(samples, found, CLASSES).summary
    map50, map50_95, per_class = pycocotools(samples, found)
    assert (summary["map50"], summary["map50_95"]) == pytest.approx((map50, map50_95), abs=1e-9)
    for name, areas in zip("abc", per_class, strict=False):
        row = summary["per_class"][name]
        assert (row["ap50"], row["ap50_95"]) == pytest.approx((areas[0], areas.mean()), abs=1e-9)
    assert summary["per_class"]["d"]["ap50"] is None


@pytest.mark.parametrize("seed", range(6))
def test_crowds_of_truths_that_contend_for_detections_score_as_in_pycocotools(seed):
    rng = np.random.default_rng(seed)

    def crowd(count):
        return (np.array([10, 10, 40, 40]) + rng.integers(-4, 5, (count, 4))).astype(float)

    samples = [sample(crowd(12), [0] * 12, str(i)) for i in range(3)]
    found = [detections(crowd(20), rng.random(20).round(1), [0] * 20) for _ in samples]
    summary, expected = score(samples, found, CLASSES).summary, pycocotools(samples, found)[:2]
    assert (summary["map50"], summary["map50_95"]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_crowd_regions_score_as_in_pycocotools(seed):
    rng, (plain, found) = np.random.default_rng(seed), random_case(seed)
    regions = [
        [(int(rng.integers(3)), (0, 0, *rng.integers(30, 80, 2))) for _ in "ab"] for _ in plain
    ]
    samples = [dataclasses.replace(s, crowds=r) for s, r in zip(plain, regions, strict=True)]
    summary, expected = score(samples, found, CLASSES).summary, pycocotools(samples, found)[:2]
    assert (summary["map50"], summary["map50_95"]) == pytest.approx(expected, abs=1e-9)
    assert summary["map50"] > score(plain, found, CLASSES).summary["map50"]


def test_a_difficult_box_is_neither_missed_nor_a_false_alarm():
    truth = dataclasses.replace(sample([FAR, SQUARE, (20, 20, 30, 30)], [0] * 3), difficult=(0, 2))
    found = detections([FAR, FAR, SQUARE], [0.9, 0.8, 0.7], [0] * 3)
    summary = score([truth], [found], CLASSES).summary
    measures = [summary[key] for key in ("boxes", "map50_95", "yolov5_map50", "precision")]
    assert measures == pytest.approx([1, 1, 0.995, 1])
    assert confusion([truth], [found], 1).tolist() == [[1, 0], [0, 0]]
    inside = detections([(52, 52, 55, 55), SQUARE], [0.9, 0.7], [0, 0])  # excused only by a crowd
    assert score([truth], [inside], CLASSES).summary["map50"] == pytest.approx(0.5)


@pytest.mark.parametrize(("write", "first_id"), [(exports.coco, 5), (exports.yolo, 0)])
def test_predictions_use_the_datasets_own_ids_and_split(command, tmp_path, write, first_id):
    images = exports.random_set(0, ("train", "val"))
    write(tmp_path / "data", images)
    found = [
        entry(number if first_id else stem, box, first_id + exports.NAMES.index(name))
        | {"score": 1}
        for number, (stem, _, objects) in enumerate(exports.by_split(images)["val"])
        for name, box in objects
    ]
    exports.save(tmp_path / "found.json", json.dumps(found))
    words = ["eval", "--predictions", tmp_path / "found.json", "--data", tmp_path / "data"]
    summary = json.loads(command(*words, "--json")[1])
    assert [summary[key] for key in ("split", "images", "map50_95")] == ["val", 6, pytest.approx(1)]


def test_a_predictions_file_scores_as_in_pycocotools(command, tmp_path):
    samples, found = random_case(0)
    samples[-1] = sample([SQUARE], [3], samples[-1].name)
    for s in samples:
        objects = [(CLASSES[label], box) for label, box in zip(s.labels, s.boxes, strict=True)]
        write_labelled(tmp_path / "data", s.name, noise(0, 80, 100), objects)
    results = coco_results(samples, found)[::-1]
    results[0]["image_id"] = int(results[0]["image_id"])  # as tools write a numeric stem
    (tmp_path / "found.json").write_text(json.dumps(results), encoding="utf-8-sig")
    (tmp_path / "val.txt").write_text("\n".join(s.name for s in samples[:10]))
    words = [
        "eval",
        "--predictions",
        tmp_path / "found.json",
        "--data",
        tmp_path / "data",
        "--json",
    ]
    for count, more in ((25, []), (10, ["--splits", tmp_path, "--split", "val"])):
        summary = json.loads(command(*words, *more)[1])
        expected = pycocotools(samples[:count], found[:count])[:2]
        assert summary["images"] == count
        assert (summary["map50"], summary["map50_95"]) == pytest.approx(expected, abs=1e-9)


def yolov5_ap(samples, found, class_id, threshold):
    judged = []
    for s, f in zip(samples, found, strict=True):
        truths, taken = s.boxes[s.labels == class_id], set()
        mine = f.select(f.class_ids == class_id)
        for box, confidence in zip(mine.boxes, mine.scores, strict=True):
            overlaps = [(loops.iou(box, truth), i) for i, truth in enumerate(truths)]
            overlap, best = max(overlaps, default=(0, None))
            judged.append((confidence, overlap >= threshold and best not in taken))
            if overlap >= threshold:
                taken.add(best)
    hits = np.cumsum([hit for _, hit in sorted(judged, reverse=True)])
    recall = [0, *hits / sum((s.labels == class_id).sum() for s in samples), 1]
    precision = [1, *hits / np.arange(1, len(hits) + 1), 0]
    envelope = [max(precision[i:]) for i in range(len(precision))]
    heights = np.interp(np.linspace(0, 1, 101), recall, envelope)
    return (heights[1:] + heights[:-1]).sum() / 200


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_yolov5_ap_follows_its_recipe(seed):
    samples, found = random_case(seed)
    summary = score(samples, found, CLASSES).summary
    areas = [[yolov5_ap(samples, found, c, t / 100) for c in range(3)] for t in range(50, 100, 5)]
    assert summary["yolov5_map50"] == pytest.approx(np.mean(areas[0]))
    assert summary["yolov5_map50_95"] == pytest.approx(np.mean(areas))


@pytest.mark.parametrize(
    ("boxes", "coco", "yolov5", "recall"),
    [([SQUARE, FAR], 1, 0.995, 1), ([SQUARE], 51 / 101, 0.75, 0.5), ([], 0, 0, 0)],
)
def test_the_two_conventions_by_hand(boxes, coco, yolov5, recall):
    found = detections(boxes, [0.9] * len(boxes), [0] * len(boxes))
    summary = score([sample([SQUARE, FAR], [0, 0])], [found], CLASSES).summary
    measures = [summary[key] for key in ("map50", "yolov5_map50", "recall", "precision")]
    assert measures == pytest.approx([coco, yolov5, recall, 1 if boxes else 0])


def test_precision_and_recall_are_taken_at_the_best_f1():
    wrong = [(20 + i, 20, 30 + i, 30) for i in range(5)]
    found = detections([SQUARE, *wrong, FAR], [0.9, *[0.2] * 5, 0.1], [0] * 7)
    summary = score([sample([SQUARE, FAR], [0, 0])], [found], CLASSES).summary
    assert summary["confidence"] > 0.7
    assert summary["recall"] == 0.5
    assert summary["precision"] > 0.9


def test_confusion():
    truth = sample([SQUARE, FAR, (20, 20, 30, 30)], [0, 1, 2])
    boxes = [SQUARE, FAR, (70, 0, 80, 10), (20, 20, 30, 30)]
    table = confusion(
        [truth], [detections(boxes, [0.9, 0.8, 0.7, 0.1], [0, 2, 1, 2]).above([0.25] * 3)], 3
    )
    assert table.tolist() == [[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 1, 0, 0]]
