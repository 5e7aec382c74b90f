"""The `stripjax` command: its arguments and exit statuses. Commands load only when they run."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from stripjax import __version__
from stripjax.data import DATA_CHOICES
from stripjax.errors import ExportError, InputError, TrainingError, exit_status
from stripjax.inference import OUTPUTS

_OVERRIDE = "--config."
_MODEL_HELP = "a workdir or a model file"
_DATA_HELP = "a folder, a file such as data.yaml, or tfds://NAME"
_SPLITS_HELP = "a folder of train.txt, val.txt and test.txt"
_CHOICES_HELP = {
    "format": "where a folder holds several",
    "unlabelled": "clean takes an image that has no labels as defect-free",
    "difficult": "whether such boxes are scored; auto ignores only Pascal VOC's own",
    "similar_classes": "allow takes names that look like typos as meant",
}
_EXTRAS = {
    **dict.fromkeys(("torch", "torchvision"), "torch"),
    **dict.fromkeys(("onnx", "onnxruntime", "jax2onnx"), "onnx"),
}
_MODULES = {
    "data": "data_commands",
    "study": "study_commands",
    **dict.fromkeys(("eval", "thresholds", "predict", "export"), "model_commands"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _add_choices(parser: argparse.ArgumentParser, *keys: str) -> None:
    for key in keys:
        flag = "--" + key.replace("_", "-")
        parser.add_argument(flag, choices=DATA_CHOICES[key], help=_CHOICES_HELP[key])


def _add_window(parser: argparse.ArgumentParser, default: str) -> None:
    summary = f"the values of black and white in images over 8 bits (default: {default})"
    parser.add_argument("--window", type=float, nargs=2, metavar=("LOW", "HIGH"), help=summary)


def _add_data_commands(data: argparse.ArgumentParser) -> None:
    actions = data.add_subparsers(dest="action", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("path", metavar="DATA", help=_DATA_HELP)
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        sub.add_argument(
            "--group", metavar="REGEX", help="file names that it matches alike belong together"
        )
        _add_choices(sub, "format", "unlabelled", "similar_classes")
        return sub

    check = action("check", "Count a dataset's images and boxes, and list its problems and leaks.")
    check.add_argument("--out", type=Path, help="the report (default: runs/checks/NAME.html)")
    _add_choices(check, "difficult")
    _add_window(check, "from the images")

    split = action("split", "Divide all of a dataset's images anew, balancing the classes.")
    split.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the lists")
    split.add_argument(
        "--folds", type=int, metavar="K", help="write K splits, testing each image once"
    )

    shard = action("shard", "Write a dataset as TensorFlow Datasets shards.")
    shard.add_argument("--out", type=Path, required=True, metavar="DIR", help="TFDS's data folder")
    shard.add_argument("--name", help="default: from the folder's")
    for sub in (check, shard):
        sub.add_argument("--splits", help=f"{_SPLITS_HELP}, or new (default: the data's own)")
    for sub in (split, shard):
        sub.add_argument("--seed", type=int, dest="split_seed", metavar="N", help="default: 0")
        for name in ("val", "test"):
            sub.add_argument(f"--{name}-fraction", type=float, metavar="SHARE", help="default: 0.1")


def _add_study(study: argparse.ArgumentParser) -> None:
    study.set_defaults(config=None)  # the file names it, and takes overrides
    study.epilog = "Set any key for all rows as --config.KEY=VALUE, such as --config.data.path=DIR."
    study.add_argument("study", type=Path, metavar="FILE", help="a Python file that sets STUDY")
    study.add_argument(
        "--budget", metavar="NAME", help="one of the file's (default: its first), or smoke"
    )
    study.add_argument("--seeds", type=int, metavar="N", help="in place of the budget's")
    division = study.add_mutually_exclusive_group()
    division.add_argument("--splits", type=int, metavar="N", help="random ones; 1 is the config's")
    division.add_argument("--folds", type=int, metavar="K", help="splits that test each image once")
    study.add_argument("--rows", nargs="+", metavar="NAME", help="train only these")
    study.add_argument(
        "--jobs", type=int, metavar="N", help="runs at once (default: one for each GPU)"
    )
    study.add_argument("--on", choices=("test", "val"), default="test", help="the scores to show")
    study.add_argument(
        "--no-training", action="store_true", help="only measure costs and write tables"
    )
    study.add_argument(
        "--out", type=Path, default=Path("runs/studies"), help="default: runs/studies"
    )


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
                help="a file, or a shipped name such as fast, demo or cgnet_neu",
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
    evaluate.add_argument(
        "--split",
        choices=("train", "val", "test", "all"),
        help="default: test if there is one, or else val, or else all",
    )

    refit = command("thresholds", "Fit each class's threshold anew, on validation images.")
    refit.add_argument("model", type=Path, metavar="MODEL", help=_MODEL_HELP)
    refit.add_argument("--recall", type=float, default=0, help="to reach (default: the best F1)")
    refit.add_argument("--out", type=Path, required=True, metavar="FILE", help="the new model")
    refit.set_defaults(flips=False)
    for sub in (evaluate, refit):
        sub.add_argument("--data", dest="path", required=True, metavar="DATA", help=_DATA_HELP)
        sub.add_argument("--splits", type=Path, help=_SPLITS_HELP)
        _add_choices(sub, "format", "unlabelled", "difficult")

    predict = command("predict", "Find defects in images.")
    predict.add_argument("model", type=Path, metavar="MODEL", help=_MODEL_HELP)
    predict.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="images, folders or glob patterns"
    )
    predict.add_argument("--out", type=Path, help="a folder for the results")
    predict.add_argument("--save", nargs="+", choices=OUTPUTS, help="default: all of them")
    predict.add_argument(
        "--ids-from", dest="path", metavar="DATA", help="the dataset whose ids COCO results use"
    )
    for sub in (evaluate, predict):
        sub.add_argument(
            "--threshold", type=float, help="the score to exceed (default: the model's, by class)"
        )
        sub.add_argument(
            "--flips",
            action="store_true",
            help="merge the four mirror images: slower, often better",
        )
    for sub in (evaluate, refit, predict):
        summary = "a tile's longer side in the image's pixels, or 0 for none (default: the model's)"
        sub.add_argument("--tile", type=int, metavar="N", help=summary)
        _add_window(sub, "the model's")

    summary = "Check, split or shard a dataset."
    _add_data_commands(commands.add_parser("data", help=summary, description=summary))

    _add_study(command("study", "Train a study's rows over seeds and splits, and compare them."))

    parity = command("parity", "Compare JAX with PyTorch, layer by layer.", configured=True)
    parity.epilog = (
        "Batches are 4 images of 128x160, unless you set --config.batch_size or "
        f"--config.image_size. {parity.epilog}"
    )
    parity.add_argument("--model", type=Path, help=f"{_MODEL_HELP} (default: random weights)")
    parity.add_argument("--data", help="labelled images (default: data.path, or else noise)")
    parity.add_argument("--steps", type=int, default=20, help="batches to train on (default: 20)")
    parity.add_argument(
        "--precision",
        nargs="+",
        choices=("float64", "float32", "tf32", "bfloat16"),
        help="default: float64 and float32, or all four with --plot",
    )
    parity.add_argument("--plot", type=Path, metavar="FILE", help="draw error against depth")
    parity.add_argument("--all-layers", action="store_true", help="list those inside blocks too")

    export = command("export", "Write a model for ONNX Runtime, PyTorch or Flax.")
    export.add_argument("model", type=Path, metavar="MODEL", help=_MODEL_HELP)
    export.add_argument("--format", choices=("onnx", "torch", "flax"), required=True)
    export.add_argument("--out", type=Path, required=True, metavar="FILE")
    export.add_argument(
        "--int8", dest="path", metavar="DATA", help="labelled images, to calibrate 8-bit ONNX on"
    )
    export.add_argument("--splits", type=Path, help=f"for --int8: {_SPLITS_HELP}")

    adopt = command("import", "Make a model file from a state dict of the original YOLOv5.")
    adopt.set_defaults(config="base")
    adopt.epilog = "Give the size that it was trained at as --config.image_size (default: 640)."
    adopt.add_argument("weights", type=Path, metavar="STATE_DICT", help="safetensors or torch.save")
    adopt.add_argument("--classes", nargs="+", required=True, metavar="NAME", help="in its order")
    adopt.add_argument("--out", type=Path, required=True, metavar="FILE")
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
    """Returns 0 on success, 1 for a failed run or check, 2 for bad input and 130 after Ctrl-C."""
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        module = _MODULES.get(args.command, "commands")
        commands = importlib.import_module(f"stripjax.cli.{module}")
        return getattr(commands, f"run_{getattr(args, 'action', args.command)}")(args) or 0
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        remedy = f"install the {extra} extra, with pip install '.[{extra}]' in stripjax's clone"
        print(f"stripjax: this needs {error.name}; {remedy}", file=sys.stderr)
        return 2
    except (InputError, TrainingError, ExportError, MemoryError, OSError) as error:
        print("stripjax:", *str(error).splitlines(), file=sys.stderr)
        return exit_status(error)
    except KeyboardInterrupt:
        print("stripjax: interrupted", file=sys.stderr)
        return 130
