"""Scoring a model or a predictions file on a folder of labelled images."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stripjax.console import say
from stripjax.data.dataset import Dataset, Sample
from stripjax.data.images import check_images
from stripjax.data.splits import read_split
from stripjax.data.voc import read_voc
from stripjax.errors import InputError
from stripjax.evaluation.predictions import read_predictions
from stripjax.evaluation.scores import MIN_SCORE, score


def evaluate_predictions(
    predictions: Path, data: Path, splits: Path | None, split: str | None
) -> dict[str, Any]:
    dataset = read_voc(data)
    split, samples = _choose(dataset, splits, split)
    found = read_predictions(predictions, dataset, samples)
    return {"split": split, **score(samples, found, dataset.classes).summary}


def evaluate_model(
    model: Path, data: Path, splits: Path | None, split: str | None, flips: bool = False
) -> dict[str, Any]:
    """Without `splits`, a model's own data is divided as in its run, and other data is not."""
    # Imported here so that scoring a predictions file does without JAX.
    import jax

    from stripjax.inference.detector import Detector
    from stripjax.inference.model_file import model_path
    from stripjax.runtime import configure

    dataset = read_voc(data)
    configure()
    detector = Detector.load(model, devices=jax.local_devices(), flips=flips)
    seen = set(detector.description.trained_among(dataset.samples))
    if seen and splits is None and split != "all":
        splits = model_path(model).parent / "splits"
        if not splits.is_dir():
            raise InputError(f"{data}: {model} was trained on part of it; give the run's --splits")
        say(f"Using the run's split in {splits}")
    split, samples = _choose(dataset, splits, split)
    if split in ("val", "test") and (leaked := [s.name for s in samples if s in seen]):
        raise InputError(
            f"{splits}: {model} was trained on {len(leaked)} of its {split} images, "
            f"such as {leaked[0]}; give the run's own split"
        )
    check_images([sample.path for sample in samples])

    # Classes are matched by name. Those that the model lacks come last, and score 0.
    unknown = [name for name in dataset.classes if name not in detector.classes]
    if len(unknown) == len(dataset.classes):
        raise InputError(f"{data}: has none of the model's classes: {', '.join(detector.classes)}")
    if unknown:
        say(f"The model was not trained on: {', '.join(unknown)}")
    classes = [*detector.classes, *unknown]
    renumber = np.array([classes.index(name) for name in dataset.classes])
    samples = [dataclasses.replace(s, labels=renumber[s.labels]) for s in samples]
    found = detector([sample.path for sample in samples], MIN_SCORE)
    summary = {"split": split, **score(samples, found, classes).summary}
    return summary | {"flips": True} if flips else summary


def _choose(
    dataset: Dataset, splits: Path | None, split: str | None
) -> tuple[str, Sequence[Sample]]:
    split = split or ("test" if splits else "all")
    samples: Sequence[Sample] = dataset.samples
    if split != "all":
        if splits is None:
            raise InputError(f"--split {split}: needs --splits, the folder that holds {split}.txt")
        samples = read_split(splits, split, dataset)
    if not any(len(sample.boxes) for sample in samples):
        raise InputError(f"{dataset.folder}: no boxes to score against in the split {split!r}")
    return split, samples
