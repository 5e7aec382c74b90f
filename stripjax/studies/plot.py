"""A study's first score against each of its costs."""

import textwrap
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from stripjax.files import replacing
from stripjax.studies.study import COSTS, SCORES
from stripjax.studies.summary import Record
from stripjax.studies.tables import NOT_RUN, UNITS

_MARKERS = "os^Dv<>P"
_LOG_FROM = 8  # the ratio of the greatest cost to the least


@matplotlib.rc_context({"text.parse_math": False})
def plot(record: Record, path: Path) -> None:
    key, rows = record["scores"][0], record["rows"]
    figure = Figure(figsize=(12, 5), layout="constrained")
    panels = dict(zip(COSTS, figure.subplots(1, len(COSTS), sharey=True), strict=True))
    legend, published = [], False
    for index, row in enumerate(rows):
        score = row["scores"][key]
        style = {"color": f"C{index % 10}", "marker": _MARKERS[index % 8], "linestyle": ""}
        label = row["name"] + f": {NOT_RUN}" * (score["mean"] is None)
        legend.append((Line2D([], [], **style), label))  # type: ignore[arg-type]
        for name, axes in panels.items():
            cost, spread = row["costs"][name], score["deviation"] and 100 * score["deviation"]
            if None not in (cost["mean"], score["mean"]):
                place = cost["mean"] / UNITS[name], 100 * score["mean"]
                axes.errorbar(*place, spread, capsize=3, **style)
            x = cost["paper"] or cost["mean"]
            if x and score["paper"] and name != "images_per_second":  # theirs is another machine's
                axes.plot(x / UNITS[name], 100 * score["paper"], fillstyle="none", **style)
                published = True
    if published:
        hollow = Line2D([], [], color="grey", marker="o", fillstyle="none", linestyle="")
        legend.append((hollow, "Hollow: the paper's"))
    for name, axes in panels.items():
        where = f" on {record['machine']}" * (name == "images_per_second")
        axes.set_xlabel(COSTS[name] + where)
        axes.grid(alpha=0.3)
        if not axes.has_data():
            axes.text(0.5, 0.5, NOT_RUN, ha="center", transform=axes.transAxes)
            axes.set_xticks([])
        elif axes.dataLim.x1 > _LOG_FROM * axes.dataLim.x0:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
    panels["parameters"].set_ylabel(f"{SCORES[key]} on {record['scored_on']}, ± one deviation")
    heading = [f"{record['title']}, at the {record['budget']} budget", *record["caveats"]]
    figure.suptitle("\n".join(textwrap.fill(line, 140) for line in heading), fontsize=11)
    figure.legend(*zip(*legend, strict=True), loc="outside lower center", ncols=4, frameon=False)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=100)
