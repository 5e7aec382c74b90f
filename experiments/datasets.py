"""Measures the reading of datasets: checking, finding leaks, and streaming large frames.

python -m experiments.datasets check NEU-DET SCRATCH
python -m experiments.datasets leaks NEU-DET SCRATCH
python -m experiments.datasets stream SCRATCH
"""

import argparse
import io
import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance
from scipy.ndimage import gaussian_filter

from stripjax import load_config
from stripjax.data.checks import check
from stripjax.data.images import decoders
from stripjax.data.reading import read_dataset
from stripjax.data.related import families

FRAME = (1000, 2048)
Turn = Image.Transpose


def _jpeg(picture: Image.Image, quality: int = 75) -> Image.Image:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "copied": lambda picture: picture,
    "JPEG 75": _jpeg,
    "JPEG 50": partial(_jpeg, quality=50),
    "JPEG 30": partial(_jpeg, quality=30),
    "JPEG 15": partial(_jpeg, quality=15),
    "flipped, JPEG 75": lambda picture: _jpeg(picture.transpose(Turn.FLIP_LEFT_RIGHT)),
    "turned 90°, JPEG 75": lambda picture: _jpeg(picture.transpose(Turn.ROTATE_90)),
    "turned 180°, JPEG 75": lambda picture: _jpeg(picture.transpose(Turn.ROTATE_180)),
    "resized to 416, JPEG 75": lambda picture: _jpeg(picture.resize((416, 416))),
    "darkened by 20%": lambda picture: ImageEnhance.Brightness(picture).enhance(0.8),
    "brightened by 20%": lambda picture: ImageEnhance.Brightness(picture).enhance(1.2),
    "shifted by 4 px": lambda picture: Image.fromarray(np.roll(np.array(picture), 4, 1)),
}


def time_check(data: Path, scratch: Path) -> None:
    """The whole command, on the data and on two sets of ten times its size."""
    samples, folders = read_dataset(data).samples, {"as it is": data}
    ways: dict[str, Callable[[Image.Image, int], Image.Image]] = {
        "x10, distinct": lambda picture, n: Image.fromarray(
            np.roll(np.array(picture), (19 * n, 7 * n), (0, 1))
        ),
        "x10, all copies": lambda picture, n: _jpeg(picture.transpose(Turn(n % 7)), 95 - n),
    }
    for name, way in ways.items():
        folders[name] = folder = scratch / name.replace(", ", "-").replace(" ", "-")
        for n in range(0 if folder.exists() else 10):
            folder.mkdir(parents=True, exist_ok=True)
            for sample in samples:
                picture = way(Image.open(data / sample.relative), n)
                picture.save(folder / f"{sample.name}-{n}.jpg", quality=95)
                shutil.copy(sample.origin, folder / f"{sample.name}-{n}.xml")
    seconds: dict[str, list[float]] = {name: [] for name in folders}
    for _ in range(3):  # in turns, since a machine's speed drifts
        for name, folder in folders.items():
            words = ["data", "check", str(folder), "--out", str(scratch / "check.html")]
            clock = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "stripjax", *words], check=True, capture_output=True
            )
            seconds[name].append(time.perf_counter() - clock)
    for name, times in seconds.items():
        print(f"{name}: {np.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


def count_leaks(data: Path, scratch: Path) -> None:
    """Plants a changed copy of every image, under a name that tells nothing."""
    samples, folder = read_dataset(data).samples, scratch / "planted"
    section, strangers = load_config("base").data, Counter[tuple[str, ...]]()
    for name, change in CHANGES.items():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        sources = {}
        for number, sample in enumerate(samples):
            picture = Image.open(data / sample.relative).convert("L")
            for stem, each in ((f"a{number}", picture), (f"b{number}", change(picture))):
                each.save(folder / f"{stem}.bmp")
                (folder / f"{stem}.txt").write_text("0 0.5 0.5 0.5 0.5")
                sources[stem] = sample.name
        checked, hits = check(read_dataset(folder), section), 0
        for family in families(checked.dataset.samples, checked.links):
            counts = Counter(sources[sample.name] for sample in family)
            hits += sum(count == 2 for count in counts.values())
            strangers[tuple(sorted(counts))] += len(counts) > 1
        print(f"{name}: {hits} of {len(samples)}")
    print("Originals that were joined with others:", *(+strangers))


def write_frames(folder: Path, count: int) -> None:
    """Line-scan frames for YOLO: shared stripes, grain of their own, and a spot on a third."""
    rng, (height, width) = np.random.default_rng(0), FRAME
    stripes = gaussian_filter(rng.normal(120, 60, (1, width)), 20).astype(np.uint8)

    def write(number: int) -> None:
        own = np.random.default_rng(number)
        x, y = own.integers([width - 80, height - 80]).tolist()
        pixels, rows = stripes + own.integers(12, size=FRAME, dtype=np.uint8), ""
        if number % 3 == 0:
            pixels[y : y + 40, x : x + 60] //= 2
            rows = f"0 {(x + 30) / width} {(y + 20) / height} {60 / width} {40 / height}"
        Image.fromarray(pixels).save(folder / "images" / f"{number}.jpg")
        (folder / "labels" / f"{number}.txt").write_text(rows)

    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("spot\n")
    with decoders() as pool:
        list(pool.map(write, range(count)))


def stream(folder: Path, count: int) -> None:
    """Checks the frames, and feeds one epoch of `fast` through tf.data, with no network."""
    from stripjax.data.prepare import prepare
    from stripjax.training.memory import peak_host_bytes
    from stripjax.training.setup import Setup

    if not folder.exists():
        write_frames(folder, count)
    config = load_config("fast")
    config.data.path, config.data.pipeline = str(folder), "tfdata"
    clock = time.perf_counter()
    setup = Setup.build(config, prepare(config.data, folder), None)
    facts = {"image_size": setup.config.image_size, "warnings": setup.data.warnings.digest()}
    facts["check_seconds"], clock = time.perf_counter() - clock, time.perf_counter()
    steps = sum(1 for _ in setup.pipeline.feeds(0, setup.order.steps_per_epoch))
    facts["images_per_second"] = steps * config.batch_size / (time.perf_counter() - clock)
    print(json.dumps(facts | {"steps": steps, "peak_host_bytes": peak_host_bytes()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=("check", "leaks", "stream"))
    parser.add_argument("data", type=Path, nargs="?", help="NEU-DET")
    parser.add_argument("scratch", type=Path, help="a folder for generated images")
    parser.add_argument("--frames", type=int, default=18_000)
    args = parser.parse_args()
    if args.what == "stream":
        stream(args.scratch / f"frames-{args.frames}", args.frames)
    else:
        (time_check if args.what == "check" else count_leaks)(args.data, args.scratch)


if __name__ == "__main__":
    main()
