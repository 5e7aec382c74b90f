"""The commands that use a trained model. On an ONNX file, `eval` and `predict` load no JAX."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from stripjax.console import counting, say
from stripjax.data import DATA_CHOICES
from stripjax.data.dataset import Dataset
from stripjax.errors import InputError
from stripjax.files import check_destination
from stripjax.inference import OUTPUTS
from stripjax.inference.description import is_onnx, model_path
from stripjax.inference.detector import Detector

_CHECKED = "In float32 it is within {pixels:.1g} px and {score:.1g} in score of the JAX model"
_INT8 = (
    "On {images} validation images, int8 takes mAP50 from {float32_map50:.3f} to {map50:.3f}, "
    "and mAP50-95 from {float32_map50_95:.3f} to {map50_95:.3f}"
)


def _dataset(args: Namespace) -> Dataset:
    """The labelled images at `args.path`, read as the model's run read them."""
    from stripjax.cli.data_commands import data_section
    from stripjax.data.checks import read_section
    from stripjax.evaluation.evaluate import run_reading

    given = {key: value for key in ("path", *DATA_CHOICES) if (value := vars(args).get(key))}
    if args.command == "export":
        del given["format"]  # the model's, not the data's
    stored = run_reading(args.model, args.path) if args.model else {}
    return read_section(data_section(Namespace(**stored | given)))


def _detector(args: Namespace, devices: str | None = None) -> Detector:
    options = {"flips": args.flips, "window": args.window, "tile": args.tile}
    return Detector.load(args.model, devices=devices, **options)


def _check_out(out: Path, source: Path) -> None:
    if is_onnx(out):
        raise InputError(f"{out}: would be taken for an ONNX file; give --out another name")
    check_destination(out, source)


def run_eval(args: Namespace) -> None:
    from stripjax.evaluation.evaluate import evaluate_model, evaluate_predictions
    from stripjax.evaluation.summary import format_table

    given = {"--flips": args.flips, "--window": args.window, "--tile": args.tile is not None}
    if args.predictions and (flag := next(filter(given.get, given), None)):
        raise InputError(f"{flag}: needs a model to run, so it cannot go with --predictions")
    choice = _dataset(args), args.splits, args.split, args.threshold
    if args.model:
        summary = evaluate_model(args.model, _detector(args, "all"), *choice)
    else:
        summary = evaluate_predictions(args.predictions, *choice)
    summary |= {"flips": True} if args.flips else {}
    heading = f"{summary['images']} images ({summary['split']})" + ", flips merged" * args.flips
    print(json.dumps(summary) if args.json else f"{heading}\n{format_table(summary)}")


def run_thresholds(args: Namespace) -> None:
    from stripjax.evaluation.evaluate import refit_thresholds
    from stripjax.evaluation.summary import format_table
    from stripjax.inference.model_file import read_model, write_model

    if not 0 <= args.recall <= 1:
        raise InputError(f"--recall: must be from 0 to 1, not {args.recall}")
    _, variables = read_model(source := model_path(args.model))
    _check_out(args.out, source)
    dataset, detector = _dataset(args), _detector(args, "all")
    description, summary = refit_thresholds(args.model, detector, dataset, args.splits, args.recall)
    write_model(args.out, description, variables)
    heading = f"{summary['images']} images ({summary['split']}), on which the thresholds are fitted"
    text = f"{heading}\n{format_table(summary)}\n\nWrote {args.out}"
    print(json.dumps({"path": str(args.out), **summary}) if args.json else text)


def run_predict(args: Namespace) -> int:
    from stripjax.inference.outputs import Json
    from stripjax.inference.predict import list_images, predict_files

    if not args.out and (flag := "--save" * bool(args.save) or "--ids-from" * bool(args.path)):
        raise InputError(f"{flag}: needs --out, the folder to write to")
    paths, kinds = list_images(args.inputs), args.save or OUTPUTS
    dataset = _dataset(args) if args.path else None
    records = predict_files(_detector(args), paths, args.threshold, args.out, kinds, dataset)
    printed, unread = Json(sys.stdout) if args.json else None, 0
    for record in records if sys.stdout.isatty() else counting(records, len(paths), "Images"):
        if "error" in record:
            say(f"stripjax: {' '.join(record['error'].splitlines())}")
            unread += 1
        if printed:
            printed.add(record)
        elif "detections" in record:
            print(f"{record['path']}: {len(record['detections'])} found")
            for found in record["detections"]:
                box = " ".join(f"{value:.0f}" for value in found["box"])
                print(f"  {found['label']}  {found['score']:.2f}  [{box}]")
    if printed:
        printed.finish()
    if args.out:
        say(f"Wrote the results of {len(paths) - unread} of {len(paths)} image(s) to {args.out}")
    return 2 if unread else 0


def run_export(args: Namespace) -> None:
    from stripjax.inference.model_file import read_model, write_model

    source = model_path(args.model)
    facts: dict[str, Any] = {"path": str(args.out), "format": args.format}
    if args.path and args.format != "onnx":
        raise InputError("--int8: is for --format onnx")
    if args.format == "onnx":
        from stripjax.export.writing import export_onnx

        dataset = _dataset(args) if args.path else None
        facts |= export_onnx(source, args.out, int8=dataset, splits=args.splits)
        say(_CHECKED.format_map(facts["differences"]))
        if dataset:
            say(_INT8.format_map(facts["int8"]))
    elif args.format == "torch":
        from stripjax.twin import Model

        _check_out(args.out, source)
        Model.load(source).save(args.out)
    else:
        _check_out(args.out, source)
        write_model(args.out, *read_model(source))
    print(json.dumps(facts) if args.json else f"Wrote {args.out}")
