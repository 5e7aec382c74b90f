"""A whole study: measure each row's cost, train what is missing, and write the tables."""

from pathlib import Path

from ml_collections import ConfigDict

from stripjax import __version__
from stripjax.config import flatten
from stripjax.console import say
from stripjax.files import write_json, write_whole
from stripjax.studies.plan import Run, costed, digest, plan
from stripjax.studies.plot import plot
from stripjax.studies.pool import Job, Machine, work_through
from stripjax.studies.study import Budget, StudyFile
from stripjax.studies.summary import Record, summarise
from stripjax.studies.tables import to_csv, to_latex, to_markdown
from stripjax.training.workdir import RESULTS


def run_study(
    file: StudyFile,
    name: str,
    budget: Budget,
    out: Path,
    jobs: int | None = None,
    part: str = "test",
    training: bool = True,
) -> Record:
    """Returns the record that it writes. An interruption still leaves tables of what has finished.

    Args:
        file: what to compare.
        name: the budget's.
        budget: what to run of it.
        out: holds the runs of any number of studies, and a folder of tables for each.
        jobs: runs at once.
        part: the images whose scores are shown, "test" or "val".
        training: False only measures costs and writes the tables.
    """
    study, machine = file.study, Machine.find()
    slots, runs = machine.slots(jobs), plan(study, budget, out)
    wanted = [run for run in runs if not budget.rows or run.row.name in budget.rows]
    firsts = {run.row.name: run for run in reversed(runs)}
    costs = {row.name: _cost_job(file, firsts[row.name], machine, out) for row in study.rows}
    trainings = [
        _job(file, run, "train", str(run), run.config, run.workdir / RESULTS) for run in wanted
    ]
    say(f"{study.title}: {sum(run.finished for run in wanted)} of {len(wanted)} runs are finished")

    failed: dict[Path, str] = {}
    try:
        # One at a time, and before the training, so that nothing disturbs the timing.
        work_through(_missing([*costs.values()]), machine.slots(1), failed)
        work_through(_missing(trainings * training), slots, failed)
    finally:
        results = {row: job.result for row, job in costs.items()}
        record = summarise(study, budget, runs, part, results, failed)
        record |= {"budget": name, "machine": machine.name, "failures": len(failed)}
        folder = out / "-".join([file.path.stem, name, *["val"] * (part == "val")])
        write_outputs(record, folder)
        say(f"Wrote {folder}")
    return record


def write_outputs(record: Record, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "study.json", record)
    for suffix, render in (("md", to_markdown), ("csv", to_csv), ("tex", to_latex)):
        write_whole(folder / f"table.{suffix}", render(record))
    plot(record, folder / "plot.png")


def _job(file: StudyFile, run: Run, kind: str, title: str, config: ConfigDict, result: Path) -> Job:
    request = {"file": str(file.path), "source": file.source, "row": run.row.name, "kind": kind}
    settings = {key: str(value) for key, value in flatten(config.to_dict()).items()}
    return Job(title, request | {"settings": settings, "classes": run.classes}, result)


def _cost_job(file: StudyFile, run: Run, machine: Machine, out: Path) -> Job:
    config, key = costed(file.study, run)
    result = out / "costs" / digest(key, machine.name, __version__) / "cost.json"
    return _job(file, run, "cost", f"the cost of {run.row.name}", config, result)


def _missing(jobs: list[Job]) -> list[Job]:
    """Rows that come to the same job share it."""
    unique: dict[Path, Job] = {}
    for job in jobs:
        unique.setdefault(job.result, job)
    return [job for job in unique.values() if not job.result.exists()]
