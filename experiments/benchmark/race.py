"""Accuracy against wall time: whole training runs, one at a time, from empty caches.

    python -m experiments.benchmark.race NEU-DET SPLITS --python PEERS_PYTHON fast-20 yolo11n-20

Each run is added to experiments/results/race-DEVICE.jsonl. All of that file's runs are then printed
as a table and plotted in docs/race-DEVICE.png. PEERS_PYTHON has ultralytics.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from experiments.benchmark import workspace
from experiments.benchmark.machine import ROOT, describe, environment
from experiments.benchmark.tables import spread
from stripjax.data.reading import read_dataset
from stripjax.evaluation.evaluate import evaluate_predictions
from stripjax.evaluation.scores import MEAN_APS
from stripjax.files import read_json
from stripjax.studies.tables import markdown

Run = dict[str, Any]

_SHORT = {"model": "yolo11n.yaml", "imgsz": 224, "epochs": 20}
# What helps `fast` most, and the peer too: Muon, an update after every batch, and both flips.
_TUNED = {"optimizer": "MuSGD", "nbs": 16, "flipud": 0.5, "close_mosaic": 5}
OURS: dict[str, dict[str, Any]] = {
    "fast": {"config": "fast"},
    "fast-20": {"config": "fast", "config.epochs": 20},
    "fast_imagenet": {"config": "fast_imagenet"},
    "fast_imagenet-10": {"config": "fast_imagenet", "config.epochs": 10},
    "yolov5s-20": {
        "config": "yolov5s_neu",
        "config.epochs": 20,
        "config.image_size": 224,
        "config.batch_size": 16,
    },
}
PEERS: dict[str, dict[str, Any]] = {
    "yolo11n-20": _SHORT,
    "yolo11n-20-tuned": _SHORT | _TUNED,
    "yolo11n-100-tuned": _SHORT | _TUNED | {"epochs": 100, "close_mosaic": 10},
    "yolo11n-640": {"model": "yolo11n.yaml", "imgsz": 640, "epochs": 100, "batch": 64},
}


def _ours(args: argparse.Namespace, name: str, seed: int, folder: Path) -> Run:
    workdir = folder / "run"
    keys = OURS[name] | {"config.seed": seed, "workdir": workdir}
    keys |= {"config.data.path": folder / "data", "config.data.splits": folder / "every-1"}
    keys |= {"config.epochs": 2, "config.image_size": 64} if args.rehearse else {}
    words: list[Any] = [sys.executable, ROOT / "train.py", *(f"--{k}={v}" for k, v in keys.items())]
    started, seconds = _timed(words, args.device, folder)
    results = read_json(workdir / "results.json")
    # In a process of its own, or this one would hold the GPU's memory through the later runs.
    words = [sys.executable, "-m", "stripjax", "eval", workdir, "--flips", "--json"]
    flipped = json.loads(subprocess.check_output([*words, "--data", folder / "data"]))
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return {
        "seconds": seconds,
        "compile_seconds": results["compile_seconds"],
        "curve": [
            [row["time"] - started, row["val_yolov5_map50"], row["val_yolov5_map50_95"]]
            for row in rows
            if "val_map50" in row
        ],
        "test": _scores(results["test"]),
        "test_with_flips": _scores(flipped),
    }


def _peer(args: argparse.Namespace, name: str, seed: int, folder: Path) -> Run:
    settings = PEERS[name] | {"seed": seed} | ({"epochs": 2, "imgsz": 64} if args.rehearse else {})
    if args.weights:
        settings["model"] = str(args.weights.resolve())
    words = [args.python, "-m", "experiments.benchmark.race_peer", json.dumps(settings)]
    started, _ = _timed(words, args.device, folder)
    curve = [[moment - started, *scores] for moment, *scores in read_json(folder / "curve.json")]
    dataset = read_dataset(folder / "data")
    test = evaluate_predictions(folder / "found.json", dataset, folder / "every-1", "test")
    name += "-pretrained" * bool(args.weights)
    return {"name": name, "seconds": curve[-1][0], "curve": curve, "test": _scores(test)}


def _scores(summary: dict[str, Any]) -> dict[str, float]:
    return {key: summary[key] for key in MEAN_APS}


def _timed(words: list[Any], device: str, folder: Path) -> tuple[float, float]:
    """When the command started, and the seconds that it took."""
    env = environment(device, folder) | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    started = time.time()
    subprocess.run(words, env=env, cwd=folder, stdout=sys.stderr, check=True)
    return started, time.time() - started


def _by_name(runs: list[Run]) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run["name"]].append(run)
    return groups


def table(runs: list[Run]) -> str:
    """Means over seeds of the test scores, in per cent, with their standard deviations."""
    header = ["Run", "Seeds", "Minutes", "mAP50", "mAP50-95", "YOLOv5 mAP50", "YOLOv5 mAP50-95"]
    rows = []
    for part, suffix in (("test", ""), ("test_with_flips", ", `--flips`")):
        for name, group in _by_name([run for run in runs if part in run]).items():
            minutes = spread([run["seconds"] / 60 for run in group])
            scores = [spread([100 * run[part][key] for run in group]) for key in MEAN_APS]
            rows.append([f"`{name}`{suffix}", str(len(group)), minutes, *scores])
    return markdown(header, rows, 1)


def plot(runs: list[Run], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    for column, (axes, title) in enumerate(
        zip(figure.subplots(1, 2), ("mAP50", "mAP50-95"), strict=True), 1
    ):
        for colour, (name, group) in enumerate(_by_name(runs).items()):
            for run in group:
                curve, style = np.array(run["curve"]), "-" if name in OURS else "--"
                label = name if run is group[0] else None
                axes.plot(
                    curve[:, 0] / 60, 100 * curve[:, column], f"C{colour}{style}", label=label
                )
        axes.set(xscale="log", xlabel="Minutes since the command started", ylim=(0, None))
        axes.set_ylabel(f"Validation {title}")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.3, which="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("splits", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(OURS | PEERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--python", default=sys.executable, help="for the peers")
    parser.add_argument("--weights", type=Path, help="your yolo11n.pt, for the peers to start from")
    parser.add_argument("--out", type=Path, help="a folder to write to, in place of the clone")
    parser.add_argument("--rehearse", action="store_true", help="two tiny epochs; needs --out")
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - set(OURS | PEERS):
        parser.error(f"no run is named {min(unknown)}")
    if args.rehearse and not args.out:
        parser.error("--rehearse needs --out")
    record = (args.out or ROOT / "experiments" / "results") / f"race-{args.device}.jsonl"
    record.parent.mkdir(parents=True, exist_ok=True)
    record.touch()
    for name in args.names:
        machine = describe(args.device, args.python if name in PEERS else None)
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                workspace.lay_out(Path(folder), args.data, args.splits, {1})
                run = (_ours if name in OURS else _peer)(args, name, seed, Path(folder))
            with record.open("a") as file:
                print(json.dumps({"name": name, "seed": seed, "machine": machine} | run), file=file)
    runs = list(map(json.loads, record.read_text().splitlines()))
    plot(runs, (args.out or ROOT / "docs") / f"race-{args.device}.png")
    print(table(runs))


if __name__ == "__main__":
    main()
