"""`stripjax data check`, `split` and `shard`. None writes into the dataset, or loads JAX."""

import json
import re
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from stripjax import config as configs
from stripjax.console import aligned, say
from stripjax.data.checks import Checked, check, read_section
from stripjax.data.dataset import Dataset
from stripjax.data.division import divide, folds, note_absent_classes
from stripjax.data.problems import Problems
from stripjax.data.splits import NEW, as_text, write_splits
from stripjax.errors import InputError
from stripjax.evaluation.data_report import DataReport, count_table
from stripjax.files import write_whole

_REPORTS = Path("runs", "checks")


def data_section(args: Namespace, **fixed: object) -> Any:
    """The config's `data` keys, as the flags of the same names set them."""
    config = configs.load_config("base")
    for key, value in (vars(args) | fixed).items():
        if key in config.data and value is not None:
            config.data[key] = tuple(value) if isinstance(value, list) else value
    configs.check(config)
    return config.data


def _is_inside(path: Path, dataset: Dataset) -> bool:
    return path.resolve().is_relative_to(dataset.folder.resolve())


def _checked(section: Any, out: Path | None) -> Checked:
    dataset = read_section(section)
    if out and _is_inside(out, dataset):
        raise InputError(f"{out}: is inside the dataset, which is never written to")
    return check(dataset, section)


def _sound(section: Any, out: Path) -> Checked:
    checked = _checked(section, out)
    checked.problems.raise_errors()
    return checked


def _warn(problems: Problems) -> None:
    for line in problems.digest():
        say(line)


def run_check(args: Namespace) -> None:
    if args.out and args.out.suffix.lower() != ".html":
        args.out /= "check.html"
    report = DataReport.of(_checked(data_section(args), args.out))
    dataset = report.checked.dataset
    page = args.out or _REPORTS / f"{dataset.folder.resolve().name}.html"
    if _is_inside(page, dataset):
        page = Path(tempfile.mkdtemp(prefix="stripjax-"), page.name)
    page.parent.mkdir(parents=True, exist_ok=True)
    write_whole(page, report.to_html())
    facts = report.to_json() | {"report": str(page)}
    print(json.dumps(facts) if args.json else f"{report.to_text()}\nReport: {page}")
    report.problems.raise_errors(listed_by="the report")


def run_split(args: Namespace) -> None:
    if args.folds is not None and args.folds < 2:
        raise InputError(f"--folds: must be 2 or more, not {args.folds}")
    section = data_section(args, splits=NEW)
    checked = _sound(section, args.out)
    dataset, problems = checked.dataset, Problems(checked.problems)
    if args.folds:
        made = {
            args.out / f"fold{i}": s for i, s in enumerate(folds(checked, section, args.folds), 1)
        }
        for splits in made.values():
            note_absent_classes(dataset, splits, problems)
    else:
        division = divide(checked, section)
        made, problems = {args.out: division.splits}, Problems(problems + division.problems)
    for folder, splits in made.items():
        for name, samples in splits.items():
            path = folder / f"{name}.txt"
            if path.exists() and path.read_bytes() != as_text(samples).encode():
                raise InputError(f"{path}: holds another split; remove it, or choose another --out")
    _warn(problems)
    for folder, splits in made.items():
        write_splits(folder, splits)
    if args.json:
        counts = [
            {"path": str(f), "splits": {k: len(v) for k, v in s.items()}} for f, s in made.items()
        ]
        print(json.dumps({"folds": counts} if args.folds else counts[0]))
        return
    for folder, splits in made.items():
        print(f"{aligned(count_table(dataset, splits))}\nWrote {folder}\n")
    print(f"Train on it with --config.data.splits={next(iter(made))}")


def run_shard(args: Namespace) -> None:
    section = data_section(args, difficult="ignore")  # which keeps the marks
    checked = _sound(section, args.out)
    division = divide(checked, section)
    _warn(Problems(checked.problems + division.problems))
    from stripjax.data.shards import write_shards

    words = re.findall(r"[a-z][a-z0-9]*", checked.dataset.folder.resolve().name.lower())
    name = args.name or "_".join(words) or "defects"
    folder = write_shards(checked, division.splits, name, args.out)
    if args.json:
        counts = {split: len(part) for split, part in division.splits.items()}
        print(json.dumps({"path": str(folder), "name": name, "splits": counts}))
    else:
        table = aligned(count_table(checked.dataset, division.splits))
        print(f"{table}\n\nTrain on it with --config.data.path={folder}")
