"""Measures a trained model as it is deployed.

python -m experiments.line onnx RUN NEU-DET     ONNX and int8 against JAX, on the test split
python -m experiments.line strips RUN NEU-DET   stitched test images against the same ones apart
python -m experiments.line memory MODEL NEU-DET   predict's peak memory as the images grow
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

from experiments.frames import stitch
from stripjax import Detections, Detector, export_onnx
from stripjax.data.reading import read_dataset
from stripjax.data.splits import read_split
from stripjax.evaluation.scores import MIN_SCORE, score
from stripjax.inference.onnx_engine import open_session


def _scores(samples: Any, found: list[Detections]) -> str:
    summary = score(samples, found, found[0].classes).summary
    return f"mAP50 {100 * summary['map50']:.2f}, mAP50-95 {100 * summary['map50_95']:.2f}"


def _gaps(ours: list[Detections], theirs: list[Detections]) -> str:
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a.labels == b.labels]
    pixels, scores = (
        max(abs(getattr(a, key) - getattr(b, key)).max(initial=0) for a, b in pairs)
        for key in ("boxes", "scores")
    )
    count = (
        f"{len(pairs)} of {len(ours)} images have the same {sum(len(a) for a, _ in pairs)} labels"
    )
    return f"{count}, within {pixels:.1g} px and {scores:.1g} in score"


def compare_onnx(run: Path, data: Path, scratch: Path) -> None:
    dataset = read_dataset(data)
    samples = read_split(run / "splits", "test", dataset)
    paths, ours = [sample.path for sample in samples], Detector.load(run)
    export_onnx(run, scratch / "float32.onnx")
    export_onnx(run, scratch / "int8.onnx", int8=dataset)
    theirs = Detector.load(scratch / "float32.onnx")
    for name, each in (
        ("JAX", ours),
        ("ONNX", theirs),
        ("int8", Detector.load(scratch / "int8.onnx")),
    ):
        print(f"{name}: {_scores(samples, each(paths, MIN_SCORE))}")
    print("Detector:", _gaps(ours(paths), theirs(paths)))
    session = open_session((scratch / "float32.onnx").read_bytes(), 1)
    images = (np.asarray(Image.open(data / sample.relative).convert("RGB")) for sample in samples)
    bare = [Detections(*session.run(None, {"image": x}), classes=ours.classes) for x in images]  # type: ignore[misc]
    print("Bare session:", _gaps(ours(paths), bare))


def compare_strips(run: Path, data: Path, scratch: Path) -> None:
    samples, detector = read_split(run / "splits", "test", read_dataset(data)), Detector.load(run)
    print("Apart:", _scores(samples, detector([sample.path for sample in samples], MIN_SCORE)))
    whole = Detector.load(run, tile=0)
    mixed = [samples[i] for i in np.random.default_rng(0).permutation(len(samples))]
    for name, order, count, columns, lead in (
        ("Shuffled, 30 in a row", mixed, 30, 30, 0),
        ("The same, 50 px off the tiles' grid", mixed, 30, 30, 50),
        ("Shuffled, 5 by 6", mixed, 30, 6, 0),
        ("By class, 10 in a row", samples, 10, 10, 0),
        ("By class, 30 in a row", samples, 30, 30, 0),
    ):
        parts = (order[i : i + count] for i in range(0, len(order), count))
        strips, truths = zip(*(stitch(part, columns, lead) for part in parts), strict=True)
        print(f"{name}: {_scores(truths, found := detector(strips, MIN_SCORE))}")
        with patch("stripjax.evaluation.scores.COCO_LIMIT", 10**6):
            print("  with no limit of 100 detections:", _scores(truths, found))
        print("  shrunk whole:", _scores(truths, whole(strips, MIN_SCORE)))


def watch_memory(model: Path, data: Path, scratch: Path) -> None:
    paths = [data.resolve() / sample.relative for sample in read_dataset(data).samples]
    for count in (2_000, 20_000):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            (folder / f"{number}.jpg").symlink_to(paths[number % len(paths)])
        words = [
            sys.executable,
            "-m",
            "stripjax",
            "predict",
            model,
            folder,
            "--out",
            scratch / "out",
        ]
        with subprocess.Popen([*map(str, words), "--json"], stdout=subprocess.DEVNULL) as process:
            watched, peak = psutil.Process(process.pid), 0
            while process.poll() is None:  # rusage would count this process's own peak
                peak = max(peak, watched.memory_info().rss)
                time.sleep(0.1)
        print(f"{count:,} images: {peak / 2**20:.0f} MiB")


def main() -> None:
    jobs = {"onnx": compare_onnx, "strips": compare_strips, "memory": watch_memory}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=jobs)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        jobs[args.what](args.model, args.data, Path(scratch))


if __name__ == "__main__":
    main()
