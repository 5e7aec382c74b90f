"""Compares the JAX network with the original YOLOv5, run as an outside program, in float32.

    python experiments/against_yolov5.py MODEL DATA YOLOV5 --python ITS_PYTHON

MODEL is a YOLOv5s trained at a square size, DATA has its classes, and YOLOV5 is your own checkout.
Prints a table, and exits 1 if an output or a loss term differs by more than 1e-4.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from stripjax import boxes as geometry
from stripjax import load_config
from stripjax.data.augment import Batch
from stripjax.inference.description import model_path
from stripjax.inference.model_file import read_model
from stripjax.inference.yolov5 import twin_key
from stripjax.models.architecture import STRIDES, Architecture
from stripjax.models.head import decode
from stripjax.models.network import Network, network_input
from stripjax.models.state_dict import to_state_dict
from stripjax.ops.nms import nms
from stripjax.parity import Difference
from stripjax.parity.inputs import real_batches
from stripjax.parity.precision import Precision
from stripjax.training.loss import AnchorLoss
from stripjax.training.step import State, Step
from stripjax.twin.loss import claims

PROBE = Path(__file__).with_name("yolov5_probe.py").resolve()
LIMIT = 1e-4


def probe(args: argparse.Namespace, classes: int, given: dict[str, Any]) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        out, into = Path(scratch, "out.npz"), Path(scratch, "in.npz")
        np.savez(into, **given)
        command = [os.path.abspath(args.python), PROBE, out, str(classes), *[into] * bool(given)]
        offline = os.environ | {"YOLO_OFFLINE": "1", "YOLOv5_AUTOINSTALL": "false"}
        subprocess.run(command, cwd=args.yolov5, env=offline, stdout=sys.stderr, check=True)
        return dict(np.load(out))


def without_shared_claims(batch: Batch, anchors: np.ndarray) -> Batch:
    """Drops each box that claims a cell and anchor which an earlier box has."""
    valid, side = batch.valid.copy(), batch.images.shape[1]
    taken: set[tuple[int, ...]] = set()
    for image, slot in zip(*np.nonzero(valid), strict=True):
        wanted = set()
        for sizes, stride in zip(anchors, STRIDES, strict=True):
            box, cells = torch.tensor(batch.boxes[image, [slot]] / stride), side // stride
            _, anchor, where = claims(box, torch.tensor(sizes / stride), cells, cells, 4.0)
            rows = zip(anchor.tolist(), where.tolist(), strict=True)
            wanted |= {(image, stride, a, *cell) for a, cell in rows}
        valid[image, slot] = taken.isdisjoint(wanted)
        taken |= wanted if valid[image, slot] else set()
    return batch._replace(valid=valid)


def as_rows(batch: Batch) -> np.ndarray:
    """YOLOv5's targets: image, class, and the centre and size as shares of the image."""
    where = np.nonzero(batch.valid)
    boxes = batch.boxes[where] / batch.images.shape[1]
    columns = where[0], batch.labels[where], geometry.centres(boxes), geometry.sizes(boxes)
    return np.column_stack(columns).astype(np.float32)


def compare(args: argparse.Namespace) -> list[tuple[str, bool, list[tuple[Any, Any]]]]:
    """Rows of the table: a title, whether the limit applies, and pairs of our and their arrays."""
    description, variables = read_model(model_path(args.model))
    config, classes = load_config("yolov5s_neu"), len(description.classes)
    config.data.path, config.image_size = args.data, description.preprocessing.height
    (shared,), _ = real_batches(config, description.classes, 1)
    shared = shared._replace(images=np.broadcast_to(shared.images, (*shared.images.shape[:3], 3)))
    anchors: Any = np.array(description.anchors, np.float32)
    apart = without_shared_claims(shared, anchors)

    ours = to_state_dict(variables) | {"24.anchors": anchors / np.reshape(STRIDES, (3, 1, 1))}
    weights = {
        key: new if key.endswith("num_batches_tracked") else ours[twin_key(key)]
        for key, new in probe(args, classes, {}).items()
    }
    batch = {"images": shared.images, "shared": as_rows(shared), "apart": as_rows(apart)}
    theirs = probe(args, classes, weights | batch)

    network, images = Network(Architecture(), classes), network_input(shared.images, "float32")
    levels: dict[str, Any] = {
        "inference": jax.jit(network.apply)(variables, images),
        "training": jax.jit(lambda v, x: network.apply(v, x, True, mutable=True)[0])(
            variables, images
        ),
    }
    rows = []
    for mode, outputs in levels.items():
        pairs = [(x, np.moveaxis(theirs[f"{mode} {i}"], 1, 3)) for i, x in enumerate(outputs)]
        rows.append((f"Raw outputs in {mode} mode", True, pairs))

    kept = jax.device_get(nms(*decode(levels["inference"], anchors), 0.05, 0.6, 300))
    found = np.concatenate([kept.boxes, kept.scores[..., None], kept.labels[..., None]], -1)
    both = found[kept.scores > 0], np.vstack([theirs[f"detections {i}"] for i in range(len(found))])
    columns = [(both[0][:, part], both[1][:, part]) for part in (slice(4), 4, 5)]
    rows.append((f"{len(both[1])} detections above 0.05: boxes, scores, classes", True, columns))

    config.precision = "float32"
    differentiate = jax.jit(Step.from_config(config, network, lambda _, b: b, 1, 3).gradients)
    state = State(np.int32(0), variables, None, anchors)  # type: ignore[arg-type]
    gradients, terms, _ = differentiate(state, apart)
    count = f"{apart.valid.sum()} boxes without shared claims"
    for name, a, b in zip(AnchorLoss.TERMS, terms, theirs["apart terms"], strict=True):
        rows.append((f"Loss, {name}: {count}", True, [(a, b)]))
    slopes = to_state_dict({"params": gradients})
    keys = [key.removeprefix("gradient ") for key in theirs if key.startswith("gradient ")]
    pairs = [(slopes[twin_key(key)], theirs[f"gradient {key}"]) for key in keys]
    rows.append(("That loss's gradients", False, pairs))
    objectness = differentiate(state, shared)[1][1], theirs["shared terms"][1]
    rows.append((f"Loss, objectness: all {shared.valid.sum()} boxes", False, [objectness]))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("yolov5")
    parser.add_argument("--python", default=sys.executable, help="with YOLOv5's requirements")
    with Precision("float32").active():
        rows = compare(parser.parse_args())
    print("| | Absolute | Relative |\n|---|--:|--:|")
    passed = True
    for title, limited, pairs in rows:
        each = [Difference.between("float32", "loss", title, a, b) for a, b in pairs]
        absolute, relative = max(d.absolute for d in each), max(d.relative for d in each)
        print(f"| {title} | {absolute:.0e} | {relative:.0e} |")
        passed &= relative <= LIMIT or not limited
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
