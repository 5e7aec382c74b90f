"""One trial of the search behind `fast`: trains with some keys changed, and scores on validation.

    python -m experiments.search NEU-DET SPLITS NAME seed=1 epochs=20 augment.mixup=0.3
    python -m experiments.search NEU-DET SPLITS NAME --like TRIAL seed=1

The test images are never scored. The trial is added to experiments/results/search.jsonl with every
setting that differs from `base`, so `--like` can repeat it after `fast` has changed. A trial that
was stopped resumes. Two trials on a core each finish sooner than one after the other on both.
"""

import argparse
import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from stripjax import Detector, InputError, load_config
from stripjax import boxes as geometry
from stripjax.config import check, flatten, override
from stripjax.data.dataset import Sample
from stripjax.data.images import read_image
from stripjax.data.prepare import prepare
from stripjax.evaluation.scores import MEAN_APS, MIN_SCORE, score
from stripjax.inference.description import model_path
from stripjax.inference.jax_engine import JaxEngine
from stripjax.inference.model_file import read_model
from stripjax.training.loop import Loop
from stripjax.training.run import start_jax
from stripjax.training.setup import Setup
from stripjax.training.workdir import claim

RECORD = Path(__file__).parent / "results" / "search.jsonl"


def trials() -> dict[str, dict[str, Any]]:
    return {trial["name"]: trial for trial in map(json.loads, RECORD.read_text().splitlines())}


def _mirrored(sample: Sample, x: int, y: int) -> Sample:
    middle = np.array(sample.shape[::-1]) / 2
    centres = middle + (geometry.centres(sample.boxes) - middle) * (x, y)
    return dataclasses.replace(
        sample, boxes=geometry.from_centres(centres, geometry.sizes(sample.boxes))
    )


def mean_of_views(detector: Detector, samples: Any) -> dict[str, float]:
    """Scores the images' four mirror images apart, in one pass each. Their mean is less noisy."""
    images, summaries = [read_image(sample.path) for sample in samples], []
    for x, y in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
        found = detector([image[::y, ::x].copy() for image in images], MIN_SCORE)
        truth = [_mirrored(sample, x, y) for sample in samples]
        summaries.append(score(truth, found, detector.classes).summary)
    return {key: round(float(np.mean([each[key] for each in summaries])), 4) for key in MEAN_APS}


def rescored(workdir: Path, setup: Setup) -> dict[str, dict[str, float]]:
    """The scores of the same weights without voting, with a border, and with flips."""
    (usual, variables), replace = read_model(model_path(workdir)), dataclasses.replace
    ways = {
        "no_votes": replace(usual, votes=0),
        "border": replace(usual, preprocessing=replace(usual.preprocessing, border=16)),
        "flips": usual,
    }
    return {
        way: mean_of_views(
            Detector(
                how,
                JaxEngine(
                    setup.step.model, how, variables, "auto", jax.devices()[:1], way == "flips"
                ),
            ),
            setup.data.splits["val"],
        )
        for way, how in ways.items()
    }


def run(name: str, config: ConfigDict, workdir: Path, rescore: bool) -> dict[str, Any]:
    check(config)
    start_jax()
    setup = Setup.build(config, prepare(config.data, workdir), None)
    setup.config.validate_every = setup.config.epochs  # so no epoch is picked for its luck
    with claim(workdir, setup):
        loop = Loop(setup, workdir, time.perf_counter())
        scores = mean_of_views(loop.run(), setup.data.splits["val"])
    defaults = flatten(load_config("base").to_dict())
    settings = {
        key: value
        for key, value in flatten(setup.config.to_dict()).items()
        if value != defaults[key] and not key.startswith("data.")
    }
    trial = {"name": name, **scores, "parameters": loop.parameters, "settings": settings}
    return trial | (rescored(workdir, setup) if rescore else {})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for word in ("data", "splits", "name"):
        parser.add_argument(word)
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--like", choices=trials(), metavar="TRIAL", help="default: fast")
    parser.add_argument("--rescore", action="store_true", help="also by other inference settings")
    parser.add_argument("--out", type=Path, default=Path("runs/search"), help="holds the workdirs")
    args = parser.parse_intermixed_args()
    if args.name in trials():
        parser.error(f"{RECORD} has a trial named {args.name} already")
    config = load_config("base" if args.like else "fast")
    config.data.path, config.data.splits = args.data, args.splits
    earlier = trials()[args.like]["settings"] if args.like else {}
    try:
        for key, value in earlier.items():
            override(config, key, str(value))
        for key, _, value in (change.partition("=") for change in args.changes):
            override(config, key, value)
        line = json.dumps(run(args.name, config, args.out / args.name, args.rescore))
    except InputError as error:
        parser.error(str(error))
    with RECORD.open("a") as file:
        print(line, file=file)
    print(line)


if __name__ == "__main__":
    main()
