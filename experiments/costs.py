"""Prints the size and speed of the shipped studies' networks beside the papers'.

A study times each row once, when it first meets it. Here they all take turns, so that a shared
machine's changes of speed fall on all alike. Needs the torch extra.
"""

import argparse
import importlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stripjax.console import say
from stripjax.runtime import configure
from stripjax.studies import Study
from stripjax.studies.plan import Run, costed, plan
from stripjax.studies.study import COSTS, SMOKE
from stripjax.studies.tables import markdown

# The other studies have no further networks.
STUDIES = [
    *(f"cgnet_table{n}" for n in (1, 3, 5)),
    *(f"fpd_table{n}" for n in (2, 4, 5, 8)),
    "networks",
]
HEADER = ["Study", "Row", "Parameters", "Paper, M", "GFLOPs", "Paper", "Images/s", "Paper"]


def in_turns(calls: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Calls a second, by the median of one call in each round."""
    seconds: dict[str, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[key].append(time.perf_counter() - start)
    return {key: 1 / statistics.median(each) for key, each in seconds.items()}


def _rows(names: Sequence[str]) -> Iterator[tuple[str, Study, Run]]:
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            study = importlib.import_module(f"experiments.studies.{name}").STUDY
            yield from ((name, study, run) for run in plan(study, SMOKE, Path(scratch)))


def table(names: Sequence[str], rounds: int) -> str:
    """Leaves out a row that would repeat both a network and the paper's figures for it."""
    counts, calls, rows = {}, {}, []
    shown: set[tuple[str, str, float]] = set()
    for name, study, run in _rows(names):
        config, key = costed(study, run)
        paper = {k: v for k, v in study.paper.get(run.row.name, {}).items() if k in COSTS}
        figures = {(key, *figure) for figure in paper.items()}
        if key not in calls or not figures <= shown:
            rows.append((name, run.row.name, key, paper))
            shown |= figures
        if key not in calls:
            say(f"Compiling {name}: {run.row.name}")
            counts[key], calls[key] = run.row.trainer.to_time(config, run.classes)
            calls[key]()
    rates, lines, above = in_turns(calls, rounds), [], ""
    for name, row, key, paper in rows:
        printed = {cost: f"{value}" for cost, value in paper.items()}
        line = [f"`{name}`" * (name != above), row]
        line += [f"{counts[key]['parameters']:,}", printed.get("parameters", "")]
        line += [f"{counts[key]['gflops']:.1f}", printed.get("gflops", "")]
        lines.append([*line, f"{rates[key]:#.3g}", printed.get("images_per_second", "")])
        above = name
    return markdown(HEADER, lines, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    configure()
    print(table(args.only, args.rounds))
