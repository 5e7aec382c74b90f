"""The race's table and plot, and the docs that quote the race and the search."""

import json

from helpers import ROOT
from PIL import Image

from experiments import ingredients, search
from experiments.benchmark import race
from stripjax.evaluation.scores import MEAN_APS


def made_up(name, seconds, score):
    test = dict(zip(MEAN_APS, (score, score / 2, score + 0.01, 0.3), strict=True))
    return {"name": name, "seconds": seconds, "test": test, "curve": [[9, 0, 0], [seconds, 1, 0.5]]}


def test_runs_are_averaged_by_name_and_flips_are_apart(tmp_path):
    runs = [made_up("fast", 60, 0.7), made_up("yolo11n-20", 900, 0.5), made_up("fast", 180, 0.8)]
    runs[0]["test_with_flips"] = made_up("", 0, 0.9)["test"]
    assert race.table(runs).splitlines()[2:] == [
        "| `fast` | 2 | 2.0 ± 1.4 | 75.0 ± 7.1 | 37.5 ± 3.5 | 76.0 ± 7.1 | 30.0 ± 0.0 |",
        "| `yolo11n-20` | 1 | 15.0 | 50.0 | 25.0 | 51.0 | 30.0 |",
        "| `fast`, `--flips` | 1 | 1.0 | 90.0 | 45.0 | 91.0 | 30.0 |",
    ]
    race.plot(runs, tmp_path / "race.png")
    assert Image.open(tmp_path / "race.png").size == (1000, 400)


def test_the_docs_quote_the_recorded_races():
    records = list((ROOT / "experiments" / "results").glob("race-*.jsonl"))
    assert records
    for record in records:
        runs = list(map(json.loads, record.read_text().splitlines()))
        assert race.table(runs) in (ROOT / "docs" / "results.md").read_text(encoding="utf-8")


def test_the_docs_quote_the_recorded_ingredients():
    assert ingredients.table(search.trials()) in (ROOT / "docs/results.md").read_text("utf-8")


def test_ingredients_are_grouped_by_change():
    def scores(share):
        return {"map50": share, "map50_95": share / 2}

    again = dict.fromkeys(ingredients.RESCORED, scores(0.5))
    trials = {"fast-seed0": scores(0.7) | again, "fast-seed1": scores(0.8) | again}
    rows = ingredients.table(trials | {"no-calm-seed4": scores(0.6), "sgd": scores(0.1)})
    assert "| `fast` | 2 | 75.0 ± 7.1 | 37.5 ± 3.5 |" in rows
    assert "| No calm end | 1 | 60.0 | 30.0 |" in rows
    assert "SGD" not in rows
    assert "| No box voting | 2 | 50.0 ± 0.0 | 25.0 ± 0.0 |" in rows
