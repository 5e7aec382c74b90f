"""The `stripjax` command: its arguments and exit statuses. Commands load only when they run."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from stripjax import __version__
from stripjax.errors import InputError, TrainingError, exit_status

_OVERRIDE = "--config."
_MODEL_HELP = "a workdir or a model.safetensors"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _parser() -> _Parser:
    parser = _Parser(prog="stripjax", description="Steel surface-defect detection in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, configured: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if configured:
            sub.epilog = "Set any key as --config.KEY=VALUE, such as --config.data.path=DIR."
            sub.add_argument(
                "--config",
                required=True,
                help="a file, or a shipped name such as demo or cgnet_neu",
            )
        if name != "train":
            sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub

    train = command("train", "Train a detector, or resume training one.", configured=True)
    train.add_argument("--workdir", type=Path, help="for the run's files (default: runs/CONFIG)")
    cluster = train.add_argument_group("several hosts (Slurm and Open MPI need none of these)")
    cluster.add_argument("--coordinator", metavar="HOST:PORT", help="the first host, a free port")
    cluster.add_argument("--num-processes", type=int, metavar="N", help="1 ignores the launcher")
    cluster.add_argument("--process-id", type=int, metavar="I", help="this one's, from 0")

    info = command("info", "List a network's layers, parameters and GFLOPs.", configured=True)
    info.add_argument("--classes", type=int, default=6, help="default: NEU-DET's 6")

    evaluate = command("eval", "Score a model or a predictions file on labelled images.")
    subject = evaluate.add_mutually_exclusive_group(required=True)
    subject.add_argument("model", nargs="?", type=Path, metavar="MODEL", help=_MODEL_HELP)
    subject.add_argument("--predictions", type=Path, help="detections in COCO's results format")
    evaluate.add_argument("--data", type=Path, required=True, help="images and Pascal VOC XML")
    evaluate.add_argument("--splits", type=Path, help="a folder of train.txt, val.txt and test.txt")
    evaluate.add_argument(
        "--split",
        choices=("train", "val", "test", "all"),
        help="default: test where there is a split, otherwise all",
    )

    predict = command("predict", "Find defects in images.")
    predict.add_argument("model", type=Path, metavar="MODEL", help=_MODEL_HELP)
    predict.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="images or folders")
    predict.add_argument("--out", type=Path, help="a folder for predictions.json and pictures")
    predict.add_argument(
        "--threshold", type=float, help="the score to exceed (default: the model's)"
    )
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    rest, overrides, words = [], [], iter(argv)
    for word in words:
        if word.startswith(_OVERRIDE):
            key, equals, text = word.removeprefix(_OVERRIDE).partition("=")
            value = text if equals else next(words, "--")
            if not equals and value.startswith("--"):
                raise InputError(f"{word}: needs a value, as in {word}=VALUE")
            overrides.append((key, value))
        else:
            rest.append(word)
    args = _parser().parse_args(rest, argparse.Namespace(overrides=overrides))
    if overrides and "config" not in args:
        raise InputError(f"{_OVERRIDE}{overrides[0][0]}: {args.command} takes no config")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 1 for a run that failed, 2 for bad input and 130 after Ctrl-C."""
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        commands = importlib.import_module("stripjax.cli.commands")
        getattr(commands, f"run_{args.command}")(args)
    except (InputError, TrainingError, MemoryError, OSError) as error:
        print("stripjax:", *str(error).splitlines(), file=sys.stderr)
        return exit_status(error)
    except KeyboardInterrupt:
        print("stripjax: interrupted", file=sys.stderr)
        return 130
    return 0
