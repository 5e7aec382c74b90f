"""The geometry of the reports' charts. The template turns it into SVG."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

WIDTH, HEIGHT = 300, 190  # of the plotting area


@dataclasses.dataclass(frozen=True)
class Line:
    name: str
    colour: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray


def _ticks(highest: float, smallest_step: float) -> np.ndarray:
    """At most six round values, from 0 to `highest` or just past it."""
    rough = max(highest / 5, smallest_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * m for m in (1, 2, 5, 10) if unit * m >= rough * (1 - 1e-9))
    return step * np.arange(max(1, math.ceil(highest / step - 1e-9)) + 1)


class Chart:
    """Lines, or only their points, on shared axes from zero, in SVG coordinates."""

    def __init__(self, title: str, x_label: str, lines: Sequence[Line], dots: bool = False) -> None:
        self.title, self.x_label, self.dots = title, x_label, dots
        x = _ticks(max(max(line.x) for line in lines), 0.2 if x_label == "recall" else 1)
        y = _ticks(max(max(line.y) for line in lines), 1e-4)
        self.x_ticks = [(round(v / x[-1] * WIDTH, 1), f"{v:g}") for v in x]
        self.y_ticks = [(round((1 - v / y[-1]) * HEIGHT, 1), f"{v:g}") for v in y]
        self.lines = []
        for line in lines:
            points = [
                f"{a / x[-1] * WIDTH:.1f},{(1 - b / y[-1]) * HEIGHT:.1f}"
                for a, b in zip(line.x, line.y, strict=True)
            ]
            # The repeated first point shows a line of one epoch as a dot.
            self.lines.append((line.name, line.colour, " ".join(points[:1] + points)))
