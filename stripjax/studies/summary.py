"""From finished runs to the one record that every table and plot of a study is made from."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stripjax import __version__
from stripjax.data import synthetic
from stripjax.files import read_json
from stripjax.studies.pairing import Repeats, paired
from stripjax.studies.plan import Run
from stripjax.studies.study import COSTS, SCORES, Budget, Row, Study
from stripjax.training.workdir import RESULTS

Record = dict[str, Any]


def shown_name(row: Row) -> str:
    return f"{row.name} ({row.trainer.label})" if row.trainer.label else row.name


def summarise(
    study: Study,
    budget: Budget,
    runs: Sequence[Run],
    part: str,
    costs: Mapping[str, Path],
    failed: Mapping[Path, str],
) -> Record:
    """Scores are of the images in `part`, as fractions. So are the paper's."""
    entries = {
        row.name: [_entry(run, part, study.per_class, failed) for run in runs if run.row is row]
        for row in study.rows
    }
    data = runs[0].data
    classes = list(data.dataset.classes) if study.per_class else []
    ratio = len(data.splits[part]) / len(data.splits["train"]) if budget.splits > 1 else None

    def repeats(row: Row | None, group: str, key: str) -> Repeats:
        return {
            (entry["split"], entry["seed"]): value
            for entry in (entries[row.name] if row else [])
            if (value := entry.get(group, {}).get(key)) is not None
        }

    def compared(row: Row, group: str, key: str) -> Record:
        ours, printed = repeats(row, group, key), study.paper.get(row.name, {}).get(key)
        gain = paired(ours, repeats(study.baseline(row), group, key), ratio)
        return {
            "runs": len(ours),
            "mean": statistics.mean(ours.values()) if ours else None,
            "deviation": statistics.stdev(ours.values()) if len(ours) > 1 else None,
            "difference": gain and gain._asdict(),
            "paper": printed and round(printed / 100, 6),
        }

    def costed(row: Row) -> Record:
        measured = read_json(costs[row.name]) if costs[row.name].exists() else {}
        printed = dict(study.paper.get(row.name, {}))
        if "parameters" in printed:
            printed["parameters"] = round(1e6 * printed["parameters"])
        return {key: {"mean": measured.get(key), "paper": printed.get(key)} for key in COSTS}

    caveats = [row.trainer.caveat for row in study.rows] + [synthetic.NOTICE * data.synthetic]
    return {
        "title": study.title,
        "version": __version__,
        "caveats": list(dict.fromkeys(filter(None, caveats))),
        "scored_on": part,
        "data": data.dataset.folder.resolve().name,
        "images": {split: len(samples) for split, samples in data.splits.items()},
        "seeds": budget.seeds,
        "splits": budget.splits,
        "folds": budget.folds,
        "settings": {  # paths mean nothing to a reader elsewhere
            key: str(value)
            for key, value in budget.settings.items()
            if key not in ("data.path", "data.splits")
        },
        "scores": list(study.scores),
        "per_class": study.per_class,
        "cost_size": study.cost_size,
        "notes": list(study.notes),
        "rows": [
            {
                "name": shown_name(row),
                "against": (baseline := study.baseline(row)) and shown_name(baseline),
                "note": row.note,
                "scores": {key: compared(row, "scores", key) for key in study.scores},
                "classes": {name: compared(row, "classes", name) for name in classes},
                "costs": costed(row),
                "runs": entries[row.name],
            }
            for row in study.rows
        ],
    }


def _entry(run: Run, part: str, per_class: str, failed: Mapping[Path, str]) -> Record:
    entry = {"split": run.split, "seed": run.seed, "workdir": run.workdir.name}
    if not run.finished:
        return entry | {"status": "failed" if run.workdir / RESULTS in failed else "not run"}
    results = read_json(run.workdir / RESULTS)
    scores = results[part]
    return entry | {
        "status": "finished",
        "best_epoch": results.get("best_epoch"),
        "scores": {key: scores[key] for key in SCORES},
        "classes": {name: row[per_class] for name, row in scores["per_class"].items() if per_class},
    }
