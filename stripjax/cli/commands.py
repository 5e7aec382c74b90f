"""What each command calls and prints. Each imports what it needs, since JAX is slow to load."""

import json
import signal
from argparse import Namespace
from pathlib import Path

from ml_collections import ConfigDict

from stripjax import config as configs
from stripjax.console import aligned, say
from stripjax.errors import InputError, exit_status
from stripjax.evaluation.summary import format_table
from stripjax.files import check_destination


def _config(args: Namespace, **defaults: object) -> ConfigDict:
    config = configs.load_config(args.config)
    config.update(defaults)
    for key, text in args.overrides:
        configs.override(config, key, text)
    configs.check(config)
    return config


def run_train(args: Namespace) -> None:
    # Python would sit on Ctrl-C until a compilation ends. Every write is safe to cut short, and
    # while there are steps to save, the loop catches the signal itself.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        _train(args)
    finally:
        signal.signal(signal.SIGINT, handler)


def _train(args: Namespace) -> None:
    config = _config(args)
    from stripjax import cluster, hosts
    from stripjax.data.synthetic import NOTICE
    from stripjax.training.run import start_jax, train
    from stripjax.training.workdir import MODEL, REPORT

    start_jax(args.coordinator, args.num_processes, args.process_id)
    workdir = args.workdir or Path("runs", Path(args.config).stem)
    try:
        results = train(config, workdir)
    except Exception as error:
        cluster.exit_soon(exit_status(error))
        raise
    if not hosts.is_first():
        return
    print(f"\nTest scores of epoch {results['best_epoch']}, the best on validation:")
    print(format_table(results["test"]))
    print(f"\nModel:  {workdir / MODEL}\nReport: {workdir / REPORT}")
    if results["synthetic"]:
        print(f"\n{NOTICE}")


def run_info(args: Namespace) -> None:
    config = _config(args)
    if args.classes < 1:
        raise InputError(f"--classes: must be 1 or more, not {args.classes}")
    from stripjax.models.architecture import Architecture
    from stripjax.models.cost import describe
    from stripjax.models.network import Network
    from stripjax.training.adapt import adapted_to_path

    config = adapted_to_path(config)
    height, width = configs.image_shape(config)
    network = Network(Architecture(**config.model), args.classes)
    info = describe(network, (height, width, config.model.channels))
    if args.json:
        print(json.dumps({**info, "classes": args.classes, "image_size": [height, width]}))
        return
    table = [["layer", "output", "parameters", "GFLOPs"]]
    for layer in info["layers"]:
        output = "x".join(map(str, layer["output"]))
        table.append([layer["name"], output, f"{layer['parameters']:,}", f"{layer['gflops']:.2f}"])
    print(aligned(table))
    print(
        f"\n{info['parameters']:,} parameters and {info['gflops']:.1f} GFLOPs, "
        f"for {args.classes} classes at {height}x{width}"
    )


def run_parity(args: Namespace) -> int:
    config = _config(args, image_size=(128, 160), batch_size=4)
    config.data.path = args.data or config.data.path
    from stripjax.parity import chart, compare_network
    from stripjax.parity.precision import NAMES
    from stripjax.parity.table import format_comparison

    if args.plot:
        chart.check_suffix(args.plot)
    precisions = args.precision or (NAMES if args.plot else NAMES[:2])
    comparison = compare_network(config, args.model, precisions, args.steps)
    table = format_comparison(comparison, None if args.all_layers else 2)
    print(json.dumps(comparison.to_json()) if args.json else table)
    if args.plot:
        chart.plot(comparison, args.plot)
        say(f"Wrote {args.plot}")
    return 0 if comparison.passed else 1


def run_import(args: Namespace) -> None:
    config = _config(args)
    from stripjax.inference.model_file import write_model
    from stripjax.inference.yolov5 import import_model

    check_destination(args.out, args.weights)
    write_model(args.out, *import_model(args.weights, args.classes, config))
    facts = {
        "path": str(args.out),
        "classes": args.classes,
        "image_size": configs.image_shape(config),
    }
    print(json.dumps(facts) if args.json else f"Wrote {args.out}")
