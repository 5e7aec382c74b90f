"""A summary of scores as text."""

from collections.abc import Sequence
from typing import Any

from stripjax.console import aligned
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
    header = ["class", "boxes", "AP50", "AP50-95", "v5 AP50", "v5 AP50-95", "precision", "recall"]
    tables = [[header, *([name, str(row["boxes"]), *_cells(row, MEASURES)] for name, row in rows)]]
    if "frames" in summary:
        lines = ([name, *_cells(row, _AT_THRESHOLD)] for name, row in rows[1:])
        tables.append([["class", "threshold", "precision", "recall"], *lines])
    return "\n\n".join([*map(aligned, tables), "\n".join(map(": ".join, headlines(summary)))])


def _cells(row: dict[str, Any], keys: Sequence[str]) -> list[str]:
    return ["-" if row[key] is None else f"{row[key]:.3f}" for key in keys]


def headlines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Each figure that has an interval, with its title. Results from before 0.7.0 have none."""
    values = summary | summary.get("frames", {})
    lines = []
    for key, (low, high) in summary.get("intervals", {}).items():
        title, form = _HEADLINES[key]
        text = f"{values[key]:{form}} (95% interval {low:{form}} to {high:{form}})"
        lines.append((title.format_map(values), text))
    return lines
