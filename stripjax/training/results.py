"""The end of a run: its thresholds, `results.json` and `report.html`."""

import time
from pathlib import Path
from typing import Any

import jax

from stripjax.config import AUTO, flatten
from stripjax.console import say
from stripjax.data import synthetic
from stripjax.data.prepare import TrainingData
from stripjax.evaluation.mistakes import find_mistakes
from stripjax.evaluation.operating import assess, fit_thresholds
from stripjax.evaluation.report import render_report
from stripjax.evaluation.scores import score
from stripjax.files import write_json, write_whole
from stripjax.inference.detections import Detections
from stripjax.inference.model_file import write_model
from stripjax.training.loop import Loop
from stripjax.training.memory import peak_host_bytes
from stripjax.training.setup import Setup
from stripjax.training.workdir import MODEL, REPORT, RESULTS


def conclude(
    setup: Setup,
    workdir: Path,
    loop: Loop,
    found: dict[str, list[Detections]],
    since: float,
) -> dict[str, Any]:
    """`found` has the validation and test detections. Only the first decide anything."""
    progress, description, splits = loop.progress, loop.description, setup.data.splits
    scores = {name: score(splits[name], found[name], setup.data.dataset.classes) for name in found}
    inference, notes = setup.config.inference, list[str]()
    thresholds = description.thresholds_by_class
    if inference.threshold == AUTO:
        thresholds, notes = fit_thresholds(scores["val"], thresholds, inference.recall)
    mistakes = {name: find_mistakes(splits[name], found[name], thresholds) for name in found}
    doubts = mistakes["val"].doubts + mistakes["test"].doubts
    doubts.sort(key=lambda doubt: doubt.gravity, reverse=True)
    batch = setup.batch(0)
    images = progress.history[-1]["step"] * setup.config.batch_size
    results: dict[str, Any] = {
        **({"caveat": setup.data.caveat} if setup.data.caveat else {}),
        **{
            name: {"split": name, **assess(scores[name], splits[name], found[name], thresholds)}
            for name in scores
        },
        "epochs": len(progress.history),
        "best_epoch": progress.best_epoch,
        "skipped_steps": sum(row["skipped_steps"] for row in progress.history),
        "parameters": loop.parameters,
        "synthetic": setup.data.synthetic,
        "leaked": [sample.name for sample in setup.data.leaked],
        "likely_label_errors": [
            {"image": doubt.sample.name, "box": doubt.box.tolist(), "remark": doubt.remark}
            for doubt in doubts
        ],
        "device": describe_devices(),
        "images_per_second": images / progress.step_seconds,
        "compile_seconds": progress.compile_seconds,
        "step_seconds": progress.step_seconds,
        "waiting_seconds": progress.waiting_seconds,
        "wall_seconds": progress.wall_seconds + time.perf_counter() - since,
        "peak_host_bytes": peak_host_bytes(),
    }
    if skipped := results["skipped_steps"]:
        notes.append(f"{skipped} step(s) were skipped: their loss or gradients were not finite.")
    for note in notes:
        say(note)
    report = render_report(
        title=workdir.resolve().name,
        notices=data_notices(setup.data) + notes,
        config=flatten(setup.config.to_dict()),
        results=results,
        history=progress.history,
        samples=splits["test"],
        detections=found["test"],
        scores=scores["test"],
        thresholds=thresholds,
        mistakes=mistakes["test"]._replace(doubts=doubts),
        batch=batch,
        window=setup.data.window,
    )
    write_model(workdir / MODEL, description.with_threshold(thresholds), loop.best)
    write_whole(workdir / REPORT, report)
    write_json(workdir / RESULTS, results)
    return results


def data_notices(data: TrainingData) -> list[str]:
    notices = list(filter(None, [data.caveat, synthetic.NOTICE * data.synthetic]))
    if data.leaked:
        notices.append(
            f"The given split leaks: {len(data.leaked)} image(s) are left out of training."
        )
    if data.window:
        notices.append("Values from {:g} to {:g} are read as black to white.".format(*data.window))
    return notices + data.warnings.digest()


def describe_devices() -> str:
    where = f" in {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{where}"
