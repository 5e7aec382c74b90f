"""Scoring a model or a predictions file on labelled images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stripjax.console import say
from stripjax.data.dataset import Dataset, Sample
from stripjax.data.division import by_role
from stripjax.data.images import Window, check_images
from stripjax.data.problems import Problems
from stripjax.data.splits import read_split
from stripjax.errors import InputError
from stripjax.evaluation.predictions import read_predictions
from stripjax.evaluation.scores import MIN_SCORE, score
from stripjax.files import read_json

_LEFT_OUT = ("orphan", "unlabelled", "missing_image")  # the warnings that bear on a score


def run_reading(model: Path, data: str) -> dict[str, str]:
    """How the model's run read its labels, if `data` is what that run was given."""
    from stripjax.inference.model_file import model_path  # which loads JAX

    config = model_path(model).parent / "config.json"
    if not config.with_name("splits").is_dir() or not config.exists():
        return {}
    section = read_json(config)["data"]
    same = len({Path(path).expanduser().resolve() for path in (section["path"], data)}) == 1
    return {k: section[k] for k in ("format", "unlabelled", "difficult") if same and k in section}


def evaluate_predictions(
    predictions: Path, dataset: Dataset, splits: Path | None, split: str | None
) -> dict[str, Any]:
    split, samples = _choose(dataset, splits, split)
    found = read_predictions(predictions, dataset, samples)
    return {"split": split, **score(samples, found, dataset.classes).summary}


def evaluate_model(
    model: Path,
    dataset: Dataset,
    splits: Path | None,
    split: str | None,
    flips: bool = False,
    window: Window | None = None,
) -> dict[str, Any]:
    """Without `splits`, a model's own data is divided as in its run, and other data as it comes."""
    # Imported here so that scoring a predictions file does without JAX.
    import jax

    from stripjax.inference.detector import Detector
    from stripjax.inference.model_file import model_path
    from stripjax.runtime import configure

    configure()
    detector = Detector.load(model, devices=jax.local_devices(), flips=flips, window=window)
    seen, data = set(detector.description.trained_among(dataset.samples)), dataset.folder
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
    check_images([sample.path for sample in samples], detector.description.preprocessing.window)

    # Classes are matched by name. Those that the model lacks come last, and score 0.
    unknown = [name for name in dataset.classes if name not in detector.classes]
    if len(unknown) == len(dataset.classes):
        raise InputError(f"{data}: has none of the model's classes: {', '.join(detector.classes)}")
    if unknown:
        say(f"The model was not trained on: {', '.join(unknown)}")
    classes = [*detector.classes, *unknown]
    renumber = np.array([classes.index(name) for name in dataset.classes])
    samples = [s.renumbered(renumber) for s in samples]
    found = detector([sample.path for sample in samples], MIN_SCORE)
    summary = {"split": split, **score(samples, found, classes).summary}
    return summary | {"flips": True} if flips else summary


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
