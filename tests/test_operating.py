"""Thresholds, frame rates, intervals and mistakes."""

import json

import numpy as np
import pytest
from helpers import random_boxes, results, sample
from scipy import stats

from stripjax import Detections, Detector, InputError
from stripjax.evaluation.intervals import mean_aps
from stripjax.evaluation.mistakes import find_mistakes
from stripjax.evaluation.operating import assess, fit_thresholds, frame_rates
from stripjax.evaluation.scores import score

CLASSES = ("a", "b", "c")
BEFORE = dict.fromkeys(CLASSES, 0.25)


def found(*rows):
    table = np.array(sorted(rows, key=lambda row: -row[4]), float).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(int), CLASSES)


def scene(seed, images=30, decimals=9):
    """Images with a and b, and a detector that finds most of them and some that are not there."""
    rng, samples, detections = np.random.default_rng(seed), [], []
    for _ in range(images):
        count = rng.integers(4)
        boxes, labels = random_boxes(rng, count + 2), rng.integers(2, size=count + 2)
        samples.append(sample(boxes[:count], labels[:count]))
        scores = (rng.uniform(0.05, 0.6, count + 2) + 0.3 * (np.arange(count + 2) < count)).round(
            decimals
        )
        rows = np.column_stack([boxes + rng.normal(0, 0.6, boxes.shape), scores, labels])
        detections.append(found(*rows[rng.random(count + 2) < 0.85]))
    return samples, detections


def rates(samples, detections, threshold):
    scores = score(samples, detections, CLASSES)
    row = assess(scores, samples, detections, dict.fromkeys(CLASSES, threshold))["per_class"]["a"]
    return row["precision_at_threshold"] or 0, row["recall_at_threshold"]


@pytest.mark.parametrize("seed", range(4))
def test_no_other_threshold_is_better(seed):
    samples, detections = scene(seed, decimals=1)  # so that scores tie
    scores = score(samples, detections, CLASSES)
    tried = {t: rates(samples, detections, t) for t in np.arange(0.05, 1, 0.1)}

    def f1(precision, recall):
        return 2 * precision * recall / max(precision + recall, 1e-9)

    fitted, notes = fit_thresholds(scores, BEFORE)
    assert f1(*rates(samples, detections, fitted["a"])) == max(f1(*pair) for pair in tried.values())
    assert fitted["c"] == pytest.approx((fitted["a"] + fitted["b"]) / 2)
    assert notes == ["No validation box was found to fit a threshold for: c."]
    highest = max(t for t, (_, recall) in tried.items() if recall >= 0.5)
    assert fit_thresholds(scores, BEFORE, 0.5)[0]["a"] == pytest.approx(highest - 0.04)
    assert "fewer than 100 validation boxes" in " ".join(fit_thresholds(scores, BEFORE, 0.99)[1])
    assert "reaches a recall of only" in fit_thresholds(scores, BEFORE, 1)[1][0]


@pytest.mark.parametrize("seed", range(5))
def test_a_draw_scores_as_its_images_would(seed):
    samples, detections = scene(seed)
    picks = np.random.default_rng(seed).integers(30, size=30)
    drawn = score([samples[i] for i in picks], [detections[i] for i in picks], CLASSES).summary
    statistics = mean_aps(score(samples, detections, CLASSES).rankings, 30)
    for name, value in statistics(np.bincount(picks, minlength=30)[:, None] * 1.0).items():
        assert value[0] == pytest.approx(drawn[name], abs=1e-3)  # COCO's recalls are rounded


def test_frame_rates_and_their_intervals():
    samples = [sample([0, 0, 9, 9], [0])] * 200 + [sample([], [])] * 100
    alarms = np.r_[[0] * 40, [2] * 160, [3] * 10, [0] * 90]
    frames, intervals = frame_rates(samples, alarms)
    assert frames == {
        **{"defective": 200, "clean": 100, "missed_share": 0.2},
        **{"false_alarms_per_clean_frame": 0.3, "flagged_clean_share": 0.1},
    }
    assert intervals["missed_share"] == pytest.approx(
        np.divide(stats.binom.interval(0.95, 200, 0.2), 200), abs=0.011
    )

    frames, intervals = frame_rates(samples[:20], np.ones(20))
    assert (frames["missed_share"], frames["false_alarms_per_clean_frame"]) == (0, None)
    assert intervals == {
        "missed_share": pytest.approx(list(stats.binomtest(0, 20).proportion_ci()))
    }


def test_mistakes_are_told_apart_and_ranked():
    box, far, loose = [10, 10, 30, 30], [60, 50, 80, 70], [10, 10, 30, 70]
    cases = {
        "right": ([box], [0], found((*box, 0.8, 0))),
        "faint": ([box, far], [0, 0], found((*box, 0.2, 0), (*far, 0.8, 0))),
        "passes": ([box], [0], found((*box, 0.22, 0))),
        "unlabelled": ([], [], found((*far, 0.85, 0))),
        "mislabelled": ([box], [1], found((*box, 0.95, 0))),
        "loose": ([loose], [0], found((*box, 0.99, 0))),
        "unsure": ([], [], found((*far, 0.3, 0))),
    }
    samples = [sample(boxes, labels, name) for name, (boxes, labels, _) in cases.items()]
    mistakes = find_mistakes(samples, [case[2] for case in cases.values()], BEFORE)
    assert [[each.sample.name for each in kind] for kind in mistakes] == [
        ["passes", "mislabelled", "faint", "loose"],
        ["unlabelled", "unsure", "loose", "mislabelled"],
        ["mislabelled", "unlabelled", "loose"],
    ]
    assert mistakes.doubts[0].remark == "a at 0.95: labelled b"


def test_a_run_stores_the_thresholds_that_it_reports(run, steel, optimised):
    detector, val = Detector.load(run), results(run)["val"]
    assert detector.thresholds == {name: row["threshold"] for name, row in val["per_class"].items()}
    assert len(set(detector.thresholds.values())) > 1
    for everything, shown in zip(
        *(detector(steel / "images" / "*_1.png", t) for t in (0, None)), strict=True
    ):
        expected = [d for d in everything.to_json() if d["score"] > detector.thresholds[d["label"]]]
        assert shown.to_json() == expected
    assert "patches" not in detector(steel / "images" / "patches_1.png", {"patches": 1}).labels
    with pytest.raises(InputError, match="'patch' is not one of"):
        detector(steel / "images" / "patches_1.png", {"patch": 1})


def test_thresholds_are_fitted_again_on_validation_images(run, steel, command, tmp_path, optimised):
    words = ["thresholds", run, "--data", steel, "--out", tmp_path / "new", "--json"]
    assert json.loads(command(*words)[1])["per_class"] == results(run)["val"]["per_class"]
    keen = json.loads(command(*words, "--recall", 1)[1])
    before, after = (Detector.load(model).thresholds for model in (run, tmp_path / "new"))
    assert after == {name: row["threshold"] for name, row in keen["per_class"].items()}
    assert sum(after.values()) < sum(before.values())
