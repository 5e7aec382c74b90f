"""`report.html`: one self-contained page about a finished run."""

from collections.abc import Sequence
from typing import Any

from stripjax.data.augment import Batch
from stripjax.data.dataset import Sample
from stripjax.data.images import Window, read_image
from stripjax.evaluation import charts
from stripjax.evaluation.pages import PICTURE_SIDE, embed, labelled, render, spread
from stripjax.evaluation.scores import RECALLS, Scores, confusion
from stripjax.inference.detections import Detections
from stripjax.inference.drawing import class_colour, draw, draw_detections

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
    window: Window | None,
) -> str:
    """`samples`, `detections` and `scores` are the test split's; `batch` is a training batch."""
    classes = detections[0].classes
    threshold = results["val"]["confidence"]
    return render(
        "run",
        title=title,
        notices=notices,
        config=config,
        results=results,
        threshold=threshold,
        colours={name: class_colour(i) for i, name in enumerate(classes)},
        charts=_charts(history, scores, classes),
        confusion=confusion(samples, detections, len(classes), threshold).tolist(),
        examples=[
            _example(samples[i], detections[i], threshold, window)
            for i in spread(samples, _EXAMPLES)
        ],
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


def _example(
    sample: Sample, found: Detections, threshold: float, window: Window | None
) -> tuple[str, str, str]:
    image = read_image(sample.path, window)
    predicted = draw_detections(image, found.select(found.scores > threshold), PICTURE_SIDE)
    return sample.name, labelled(image, sample, found.classes), embed(predicted)
