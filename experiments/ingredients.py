"""What each ingredient of `fast` is worth on validation: 20 epochs with one thing changed.

    python -m experiments.ingredients NEU-DET SPLITS --seeds 0 1 2 --jobs 2

Each run is a trial of `search`, and those that it has recorded are not repeated.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from typing import Any

from experiments.benchmark.tables import spread
from experiments.search import trials
from stripjax import load_config
from stripjax.studies.tables import markdown

EPOCHS = 20
_SGD = {"method": "sgd", "learning_rate": 0.01, "momentum": 0.937, "weight_decay": 0.0005 / 16}
_YOLOV5N = {
    **{"stem": "conv", "backbone_block": "c3", "neck_block": "c3", "bottom_up": True},
    **{"widths": (16, 32, 64, 128, 256), "depths": (1, 2, 3, 1)},
    **{"neck_widths": (64, 128, 256), "neck_depth": 1},
}
_IMAGENET = load_config("fast_imagenet")
_RESNET = {f"model.{key}": _IMAGENET.model[key] for key in ("stem", "widths", "depths")}
CHANGES: dict[str, tuple[str, dict[str, Any]]] = {
    "fast": ("`fast`", {}),
    "sgd": ("SGD in place of Muon", {f"optimiser.{k}": v for k, v in _SGD.items()}),
    "anchors": ("YOLOv5's head", {"model.head": "anchors", "loss.objectness": 5.5}),
    "body": ("YOLOv5n's body", {f"model.{k}": v for k, v in _YOLOV5N.items()}),
    "resnet": ("ResNet-18's layers, from random weights", _RESNET),
    "imagenet": (
        "ResNet-18's layers, from ImageNet: `fast_imagenet`",
        _RESNET | {"init_from": _IMAGENET.init_from},
    ),
    "no-calm": ("No calm end", {"augment.calm_share": 0}),
    "strong": ("Augmentation at full strength", {"augment.strength": 1}),
    "no-mosaic": ("No mosaic", {"augment.mosaic": 0}),
    "one-flip": ("No vertical flip", {"augment.flip_vertical": 0}),
}
# These score the weights of `fast` again.
RESCORED = {"no_votes": "No box voting", "border": "A 16 px border", "flips": "`--flips`"}


def table(recorded: dict[str, dict[str, Any]]) -> str:
    """Means over seeds, in per cent, with their standard deviations."""
    runs = {
        key: [trial for name, trial in recorded.items() if name.rpartition("-seed")[0] == key]
        for key in CHANGES
    }
    groups = {CHANGES[key][0]: group for key, group in runs.items()}
    groups |= {title: [trial[key] for trial in runs["fast"]] for key, title in RESCORED.items()}
    rows = []
    for title, group in groups.items():
        if group:
            scores = [spread([100 * run[key] for run in group]) for key in ("map50", "map50_95")]
            rows.append([title, str(len(group)), *scores])
    return markdown(["Change", "Seeds", "mAP50", "mAP50-95"], rows, 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("splits")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; they divide the cores")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if not 0 < args.jobs <= len(cores):
        parser.error(f"--jobs must be from 1 to {len(cores)}")
    free: Queue[list[int]] = Queue()
    for job in range(args.jobs):
        free.put(cores[job :: args.jobs])

    def run(key: str, seed: int) -> None:
        changes = CHANGES[key][1] | {"epochs": EPOCHS, "seed": seed}
        words = [sys.executable, "-m", "experiments.search", args.data, args.splits]
        words += [f"{key}-seed{seed}", *(f"{k}={v}" for k, v in changes.items())]
        mine = free.get()
        try:
            os.sched_setaffinity(0, mine)  # this thread's, which its child inherits
            subprocess.run(words + ["--rescore"] * (key == "fast"), stdout=sys.stderr, check=True)
        finally:
            free.put(mine)

    recorded = trials()
    wanted = [(k, s) for s in args.seeds for k in args.only if f"{k}-seed{s}" not in recorded]
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda each: run(*each), wanted))  # a failure cancels the trials that wait
    print(table(trials()))


if __name__ == "__main__":
    main()
