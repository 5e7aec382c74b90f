"""`report.html`: one self-contained page about a finished run."""

import base64
import io
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from stripjax.data.augment import Batch
from stripjax.data.dataset import Sample
from stripjax.data.images import read_image
from stripjax.evaluation import charts
from stripjax.evaluation.scores import RECALLS, Scores, confusion
from stripjax.inference.detections import Detections
from stripjax.inference.drawing import class_colour, draw, draw_detections

_PICTURE_SIDE = 320
_EXAMPLES, _AUGMENTED = 12, 16
_LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#8a5cb8")


def render_report(
    *,
    title: str,
    notices: Sequence[str],
    config: dict[str, Any],
    results: dict[str, Any],
    history: Sequence[dict[str, Any]],
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    scores: Scores,
    batch: Batch,
) -> str:
    """`samples`, `detections` and `scores` are the test split's; `batch` is a training batch."""
    classes = detections[0].classes
    threshold = results["val"]["confidence"]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.j2").render(
        title=title,
        notices=notices,
        config=config,
        results=results,
        threshold=threshold,
        colours={name: class_colour(i) for i, name in enumerate(classes)},
        plot=(charts.WIDTH, charts.HEIGHT),
        charts=_charts(history, scores, classes),
        confusion=confusion(samples, detections, len(classes), threshold).tolist(),
        examples=[_example(samples[i], detections[i], threshold) for i in _spread(samples)],
        augmented=[
            _embed(draw(image, boxes[valid], labels[valid], [""] * valid.sum(), _PICTURE_SIDE))
            for image, boxes, labels, valid in zip(*(a[:_AUGMENTED] for a in batch), strict=True)
        ],
    )


def _charts(
    history: Sequence[dict[str, Any]], scores: Scores, classes: Sequence[str]
) -> list[charts.Chart]:
    def by_epoch(title: str, keys: dict[str, str]) -> charts.Chart:
        rows = [row for row in history if row.keys() >= set(keys.values())]
        epochs = [row["epoch"] for row in rows]
        lines = [
            charts.Line(name, colour, epochs, [row[key] for row in rows])
            for (name, key), colour in zip(keys.items(), _LINE_COLOURS, strict=False)
        ]
        return charts.Chart(title, "epoch", lines)

    losses = {"total": "loss"} | {
        key.removesuffix("_loss"): key for key in history[0] if key.endswith("_loss")
    }
    curves = [
        charts.Line(name, class_colour(classes.index(name)), RECALLS, precision)
        for name, precision in scores.curves.items()
    ]
    return [
        by_epoch("Training loss", losses),
        by_epoch("Validation", {"mAP50": "val_map50", "mAP50-95": "val_map50_95"}),
        charts.Chart("Test precision at IoU 0.5", "recall", curves),
    ]


def _spread(samples: Sequence[Sample]) -> list[int]:
    """Some positions in `samples`, taking each class in turn, however well the model did."""
    groups: dict[int, list[int]] = {}
    for i, sample in enumerate(samples):
        groups.setdefault(int(np.append(sample.labels, -1)[0]), []).append(i)
    turns = chain.from_iterable(zip_longest(*groups.values()))
    return [i for i in turns if i is not None][:_EXAMPLES]


def _example(sample: Sample, found: Detections, threshold: float) -> tuple[str, str, str]:
    image = read_image(sample.path)
    names = [found.classes[label] for label in sample.labels]
    truth = draw(image, sample.boxes, sample.labels, names, _PICTURE_SIDE)
    predicted = draw_detections(image, found.select(found.scores > threshold), _PICTURE_SIDE)
    return sample.name, _embed(truth), _embed(predicted)


def _embed(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
