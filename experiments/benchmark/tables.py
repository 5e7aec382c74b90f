"""The results as Markdown, and their place in the manual."""

import re
import statistics
from collections.abc import Callable
from typing import Any

from stripjax.studies.tables import markdown

Row = dict[str, Any]

# An H100 SXM's dense bfloat16 arithmetic and memory bandwidth.
_H100_FLOPS, _H100_BYTES = 989e12, 3.35e12
# For each section: its heading, its unit, and that unit from items a second.
_SECTIONS: dict[str, tuple[str, str, Callable[[float], float]]] = {
    "epochs": ("Whole epochs", "Images/s", float),
    "step": ("The training step", "Images/s", float),
    "deform": ("Deformable convolution, forward and backward", "ms", lambda rate: 1e3 / rate),
    "detector": ("From arrays to boxes", "ms an image", lambda rate: 1e3 / rate),
    "onnx": ("From an array to boxes, as deployed", "ms", lambda rate: 1e3 / rate),
    "strips": ("Large frames, in tiles", "Megapixels/s", lambda rate: rate / 1e6),
    "start": ("From launch to the end of the first step", "s", lambda rate: 1 / rate),
    "commands": ("Whole commands, with a warm cache", "s", lambda rate: 1 / rate),
    "growth": ("A narrow YOLOv5's step as the data grows", "Images/s", float),
    "scoring": ("Scoring", "Images/s", float),
}
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "first_seconds": ("First, s", lambda seconds: f"{seconds:.1f}"),
    "waiting": ("Waiting", lambda share: f"{share:.1%}"),
    "host_bytes": ("Host, GB", lambda count: f"{count / 1e9:.1f}"),
    "device_bytes": ("Device, GB", lambda count: f"{count / 1e9:.1f}"),
    "step_bytes": ("Step, MB", lambda count: f"{count / 1e6:.0f}"),
}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def spread(values: list[float]) -> str:
    """The mean, with the standard deviation if there are several."""
    deviation = f" ± {statistics.stdev(values):.1f}" if values[1:] else ""
    return f"{statistics.mean(values):.1f}{deviation}"


def advantage(first: Row, other: Row) -> float:
    """How many times faster `first` is: the median over rounds, each against its neighbour."""
    return statistics.median(a / b for a, b in zip(first["rates"], other["rates"], strict=True))


def _section(name: str, cases: list[Row]) -> str:
    heading, unit, convert = _SECTIONS[name]
    in_process = name not in ("start", "commands")  # or else the memory is not the command's
    results = [result for case in cases for result in case["results"]]
    keys = [key for key in _COLUMNS if in_process and any(r.get(key) for r in results)]
    rows = []
    for case in cases:
        first = case["results"][0]
        for result in case["results"]:
            cells = [case["title"] if result is first else "", result["name"]]
            if "failure" in result:
                rows.append([*cells, "failed", *[""] * (2 + len(keys))])
                continue
            values = sorted(map(convert, result["rates"]))
            compared = result is not first and "failure" not in first and name != "start"
            cells += [
                _number(statistics.median(values)),
                f"{_number(values[0])} to {_number(values[-1])}",
                f"{advantage(first, result):.2f}×" if compared else "",
            ]
            rows.append(cells + [_COLUMNS[k][1](result[k]) if result.get(k) else "" for k in keys])
    header = ["Case", "Contender", unit, "Range", "Lead", *(_COLUMNS[key][0] for key in keys)]
    return f"### {heading}\n\n{markdown(header, rows, 2)}"


def _roofline(cases: list[Row]) -> str:
    rows = []
    for case in cases:
        if "failure" not in (ours := case["results"][0]):
            measured = ours["items"] / statistics.median(ours["rates"])
            limits = ours["flops"] / _H100_FLOPS, ours["moved_bytes"] / _H100_BYTES
            figures = ours["flops"] / 1e9, ours["moved_bytes"] / 1e9
            figures += tuple(1e3 * seconds for seconds in (*limits, measured))
            rows.append([case["title"], *map(_number, figures)])
    header = [
        "Step",
        "GFLOP",
        "GB moved",
        "H100 arithmetic, ms",
        "H100 memory, ms",
        "Measured here, ms",
    ]
    return f"### Roofline\n\n{markdown(header, rows, 1)}"


def render(report: Row) -> str:
    parts = [f"{report['machine']}."]
    for name in _SECTIONS:
        if cases := [case for case in report["cases"] if case["section"] == name]:
            parts.append(_section(name, cases))
            parts += [_roofline(cases)] if name == "step" else []
    return "\n\n".join(parts)


def insert(page: str, device: str, tables: str) -> str:
    """Replaces what stands between the page's two comments for `device`."""
    pattern = rf"(?<=<!-- {device} -->\n).*(?=<!-- /{device} -->)"
    return re.sub(pattern, lambda _: f"{tables}\n", page, flags=re.DOTALL)
