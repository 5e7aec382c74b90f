"""Scoring a model or a predictions file on labelled images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stripjax.console import counting, say
from stripjax.data.dataset import Dataset, Sample
from stripjax.data.division import by_role
from stripjax.data.images import check_images
from stripjax.data.problems import Problems
from stripjax.data.splits import read_split
from stripjax.errors import InputError
from stripjax.evaluation.operating import assess, fit_thresholds
from stripjax.evaluation.predictions import read_predictions
from stripjax.evaluation.scores import MIN_SCORE, Scores, score
from stripjax.files import read_json
from stripjax.inference.description import Description, model_path
from stripjax.inference.detections import Detections
from stripjax.inference.detector import Detector

_LEFT_OUT = ("orphan", "unlabelled", "missing_image")  # the warnings that bear on a score


def run_reading(model: Path, data: str) -> dict[str, str]:
    """How the model's run read its labels, if `data` is what that run was given."""
    config = model_path(model).parent / "config.json"
    if not config.with_name("splits").is_dir() or not config.exists():
        return {}
    section = read_json(config)["data"]
    same = len({Path(path).expanduser().resolve() for path in (section["path"], data)}) == 1
    return {k: section[k] for k in ("format", "unlabelled", "difficult") if same and k in section}


def evaluate_predictions(
    predictions: Path,
    dataset: Dataset,
    splits: Path | None,
    split: str | None,
    threshold: float | None = None,
) -> dict[str, Any]:
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"threshold: must be a score, not {threshold}")
    split, samples = _choose(dataset, splits, split)
    found = read_predictions(predictions, dataset, samples)
    thresholds = None if threshold is None else dict.fromkeys(dataset.classes, threshold)
    scores = score(samples, found, dataset.classes)
    return {"split": split, **assess(scores, samples, found, thresholds)}


def evaluate_model(
    model: Path,
    detector: Detector,
    dataset: Dataset,
    splits: Path | None,
    split: str | None,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Without `splits`, a model's own data is divided as in its run, and other data as it comes."""
    thresholds = detector.description.with_threshold(threshold).thresholds_by_class
    split, samples = _held_out(model, detector.description, dataset, splits, split)
    return {"split": split, **assess(*run_on(detector, dataset, samples), thresholds)}


def refit_thresholds(
    model: Path, detector: Detector, dataset: Dataset, splits: Path | None, recall: float
) -> tuple[Description, dict[str, Any]]:
    split, samples = validation_images(model, detector.description, dataset, splits)
    scores, samples, found = run_on(detector, dataset, samples)
    thresholds, notes = fit_thresholds(scores, detector.thresholds, recall)
    for note in notes:
        say(note)
    summary = {"split": split, **assess(scores, samples, found, thresholds)}
    return detector.description.with_threshold(thresholds), summary


def validation_images(
    model: Path, description: Description, dataset: Dataset, splits: Path | None
) -> tuple[str, Sequence[Sample]]:
    """The validation split, or all of new data that has no splits. Never a test split."""
    divided = splits or dataset.splits or description.trained_among(dataset.samples)
    return _held_out(model, description, dataset, splits, "val" if divided else "all")


def _held_out(
    model: Path, description: Description, dataset: Dataset, splits: Path | None, split: str | None
) -> tuple[str, Sequence[Sample]]:
    seen, data = set(description.trained_among(dataset.samples)), dataset.folder
    if seen and splits is None and split != "all":
        if (beside := model_path(model).parent / "splits").is_dir():
            say(f"Using the run's split in {(splits := beside)}")
        elif not dataset.splits:
            raise InputError(f"{data}: {model} was trained on part of it; give the run's --splits")
    asked, (split, samples) = split, _choose(dataset, splits, split)
    if asked not in ("train", "all") and (leaked := [s.name for s in samples if s in seen]):
        raise InputError(
            f"{splits or data}: {model} was trained on {len(leaked)} of its {split} images, "
            f"such as {leaked[0]}; give the run's own split"
        )
    return split, samples


def run_on(
    detector: Detector, dataset: Dataset, samples: Sequence[Sample]
) -> tuple[Scores, list[Sample], list[Detections]]:
    # Classes are matched by name. Those that the model lacks come last, and score 0.
    unknown = [name for name in dataset.classes if name not in detector.classes]
    if len(unknown) == len(dataset.classes):
        raise InputError(
            f"{dataset.folder}: has none of the model's classes: {', '.join(detector.classes)}"
        )
    if unknown:
        say(f"The model was not trained on: {', '.join(unknown)}")
    classes = [*detector.classes, *unknown]
    renumber = np.array([classes.index(name) for name in dataset.classes])
    samples = [s.renumbered(renumber) for s in samples]
    paths = [sample.path for sample in samples]
    check_images(paths, detector.description.preprocessing.window)
    found = list(counting(detector.stream(paths, MIN_SCORE), len(paths), "Images"))
    return score(samples, found, classes), samples, found


def _choose(
    dataset: Dataset, splits: Path | None, split: str | None
) -> tuple[str, Sequence[Sample]]:
    own = splits is None and split != "all"
    Problems(each for each in dataset.problems if own or each.kind != "split").raise_errors()
    for line in Problems(each for each in dataset.problems if each.kind in _LEFT_OUT).digest():
        say(line)
    samples: Sequence[Sample] = dataset.samples
    if own:
        roles = by_role(dataset, Problems())
        scorable = [k for k in ("test", "val") if any(s.scorable for s in roles.get(k, []))]
        split = split or [*scorable, "all"][0]
        if split != "all" and not (dataset.splits and split in roles):
            raise InputError(f"--split {split}: needs --splits, the folder that holds {split}.txt")
        samples = roles.get(split, samples)
    elif splits and split != "all":
        samples = read_split(splits, split := split or "test", dataset)
    if not any(sample.scorable for sample in samples):
        raise InputError(f"{dataset.folder}: no boxes to score against in the split {split!r}")
    return split or "all", samples
