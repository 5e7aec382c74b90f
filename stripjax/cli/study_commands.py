"""`stripjax study`."""

import dataclasses
import json
import signal
import sys
from argparse import Namespace
from typing import Any

import jax

from stripjax.errors import InputError
from stripjax.studies import runner
from stripjax.studies.study import SMOKE, load_study
from stripjax.studies.tables import to_markdown


def run_study(args: Namespace) -> int:
    jax.config.update("jax_platforms", "cpu")  # the GPUs are for the workers
    file = load_study(args.study)
    study = file.study
    budgets = {**study.budgets, "smoke": study.budgets.get("smoke", SMOKE)}
    name = args.budget or next(iter(budgets))
    if name not in budgets:
        raise InputError(f"{args.study}: has no budget {name!r}; it has {', '.join(budgets)}")
    changes: dict[str, Any] = {"settings": {**budgets[name].settings, **dict(args.overrides)}}
    if args.seeds is not None:
        changes |= {"seeds": args.seeds}
    if args.splits is not None or args.folds is not None:
        folds = args.folds is not None
        changes |= {"splits": args.folds if folds else args.splits, "folds": folds}
    if args.rows:
        changes |= {"rows": [study.row(row).name for row in args.rows]}
    budget = dataclasses.replace(budgets[name], **changes)

    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        record = runner.run_study(
            file, name, budget, args.out, args.jobs, args.on, not args.no_training
        )
    finally:
        signal.signal(signal.SIGTERM, handler)
    print(json.dumps(record) if args.json else to_markdown(record))
    return 1 if record["failures"] else 0
