"""A summary of scores as text."""

from typing import Any

from stripjax.evaluation.scores import MEASURES

_AT_THRESHOLD = ("threshold", "precision_at_threshold", "recall_at_threshold")
_HEADLINES = {
    "map50": ("mAP50", ".3f"),
    "map50_95": ("mAP50-95", ".3f"),
    "missed_share": ("Missed, of {defective} defective frames", ".1%"),
    "false_alarms_per_clean_frame": ("False alarms per clean frame", ".3f"),
    "flagged_clean_share": ("Flagged, of {clean} clean frames", ".1%"),
}


def format_table(summary: dict[str, Any]) -> str:
    """A summary as aligned text: the means, then a row for each class."""
    means = {measure: summary[measure.replace("ap", "map")] for measure in MEASURES}
    rows = [("all", {"boxes": summary["boxes"], **means}), *summary["per_class"].items()]
    width = max(5, *(len(name) for name, _ in rows))
    titles = ("AP50", "AP50-95", "v5 AP50", "v5 AP50-95", "precision", "recall")
    lines = [f"{'class':<{width}} {'boxes':>6}" + "".join(f"{title:>11}" for title in titles)]
    for name, row in rows:
        lines.append(
            f"{name:<{width}} {row['boxes']:>6}" + "".join(_cell(row[m]) for m in MEASURES)
        )
    return "\n".join([*lines, "", *_thresholds(summary), *map(": ".join, headlines(summary))])


def _thresholds(summary: dict[str, Any]) -> list[str]:
    if "frames" not in summary:
        return []
    rows = summary["per_class"]
    width = max(5, *map(len, rows))
    return (
        [f"{'class':<{width}}{'threshold':>11}{'precision':>11}{'recall':>11}"]
        + [
            f"{name:<{width}}" + "".join(_cell(row[key]) for key in _AT_THRESHOLD)
            for name, row in rows.items()
        ]
        + [""]
    )


def _cell(value: float | None) -> str:
    return f"{'-' if value is None else f'{value:.3f}':>11}"


def headlines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Each figure that has an interval, with its title. Results from before 0.7.0 have none."""
    values = summary | summary.get("frames", {})
    lines = []
    for key, (low, high) in summary.get("intervals", {}).items():
        title, form = _HEADLINES[key]
        text = f"{values[key]:{form}} (95% interval {low:{form}} to {high:{form}})"
        lines.append((title.format_map(values), text))
    return lines
