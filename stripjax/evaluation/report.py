"""`report.html`: one self-contained page about a finished run."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import ImageDraw

from stripjax import boxes as geometry
from stripjax.data.augment import Batch
from stripjax.data.dataset import Sample
from stripjax.data.images import Window, read_image
from stripjax.evaluation import charts
from stripjax.evaluation.mistakes import Mistake, Mistakes
from stripjax.evaluation.pages import PICTURE_SIDE, embed, render, spread
from stripjax.evaluation.scores import RECALLS, Scores, confusion
from stripjax.evaluation.summary import headlines
from stripjax.inference.detections import Detections
from stripjax.inference.drawing import class_colour, draw, draw_detections

_EXAMPLES, _MISTAKES, _AUGMENTED = 12, 6, 16
_CLOSE_UP_FROM = 2 * PICTURE_SIDE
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
    thresholds: Mapping[str, float],
    mistakes: Mistakes,
    batch: Batch,
    window: Window | None,
) -> str:
    """`samples`, `detections` and `scores` are the test split's; `batch` is a training batch."""
    classes = detections[0].classes
    shown = [found.above(list(thresholds.values())) for found in detections]

    def example(sample: Sample, found: Detections) -> tuple[str, ...]:
        return sample.name, "", *_pair(sample, found, next(iter(sample.boxes), None), window)

    def pictured(worst: Sequence[Mistake]) -> list[tuple[str, ...]]:
        return [
            (sample.name, remark, *_pair(sample, found, box, window, ringed=True))
            for _, sample, found, box, remark in worst[:_MISTAKES]
        ]

    return render(
        "run",
        title=title,
        notices=notices,
        config=config,
        results=results,
        headlines=headlines(results["test"]),
        mistakes={kind: (len(each), pictured(each)) for kind, each in mistakes._asdict().items()},
        colours={name: class_colour(i) for i, name in enumerate(classes)},
        charts=_charts(history, scores, classes),
        confusion=confusion(samples, shown, len(classes)).tolist(),
        examples=[example(samples[i], shown[i]) for i in spread(samples, _EXAMPLES)],
        augmented=[
            embed(draw(image, boxes[valid], labels[valid], [""] * valid.sum(), PICTURE_SIDE))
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


def _pair(
    sample: Sample,
    found: Detections,
    focus: np.ndarray | None,
    window: Window | None,
    ringed: bool = False,
) -> tuple[str, str]:
    """Pictures of the truth and the prediction; of a large frame, only near `focus`."""
    image = read_image(sample.path, window)
    view = np.array([0, 0, *sample.shape[::-1]])
    if focus is not None and max(sample.shape) > _CLOSE_UP_FROM:
        sides = np.minimum(max(PICTURE_SIDE / 2, 1.5 * geometry.sizes(focus).max()), view[2:])
        corner = np.clip(geometry.centres(focus) - sides / 2, 0, view[2:] - sides)
        view = geometry.from_corner_sizes(np.r_[corner, sides].astype(int))
    image, corner = image[view[1] : view[3], view[0] : view[2]], np.tile(view[:2], 2)
    found = dataclasses.replace(found, boxes=found.boxes - corner)
    names = [found.classes[label] for label in sample.labels]
    pictures = (
        draw(image, sample.boxes - corner, sample.labels, names, PICTURE_SIDE),
        draw_detections(image, found, PICTURE_SIDE),
    )
    for picture in pictures if ringed else ():
        ring = (focus - corner) * picture.width / image.shape[1] + (-4, -4, 3, 3)
        ImageDraw.Draw(picture).rectangle(ring.tolist(), outline="white")
    return embed(pictures[0]), embed(pictures[1])
