"""Times stripjax beside its peers, and writes the results as JSON and into docs/performance.md.

    python -m experiments.benchmark NEU-DET SPLITS --yolov5 CHECKOUT --python PEERS_PYTHON

PEERS_PYTHON has YOLOv5's requirements and ultralytics. YOLOv5 is left out without --yolov5, and
Ultralytics without either flag. Linux only.
"""

import argparse
import itertools
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.benchmark import tables, workspace
from experiments.benchmark.machine import ROOT, describe, environment
from experiments.benchmark.plans import PLANS, Case
from experiments.benchmark.turns import Contender, contest
from stripjax.errors import InputError
from stripjax.files import read_json, write_json, write_whole


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m experiments.benchmark",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("splits", type=Path)
    parser.add_argument("--plan", choices=PLANS, default="cpu")
    parser.add_argument("--yolov5", type=Path, help="a checkout of the original")
    parser.add_argument("--python", help="for the outside programs")
    parser.add_argument("--only", default="", help="a pattern for 'section: title'; keeps the rest")
    parser.add_argument("--minutes", type=float, help="stop then (default for gpu-short: 8)")
    parser.add_argument("--round-seconds", type=float, default=1.0)
    parser.add_argument("--out", type=Path, help="a folder to write to, in place of the manual")
    parser.add_argument("--rehearse", action="store_true", help="on a CPU and tiny; needs --out")
    args = parser.parse_args()
    if args.rehearse and not args.out:
        parser.error("--rehearse needs --out")
    args.python = args.python or (args.yolov5 and sys.executable)
    args.device = "cpu" if args.plan.startswith("cpu") or args.rehearse else "cuda"
    return args


def _cases(args: argparse.Namespace) -> list[Case]:
    tiny: dict[str, Any] = {"batch": 2, "size": 64, "canvas": 96, "every": 90, "compiled": False}
    tiny |= {"layer": (2, 8, 4, 4), "images": 20}

    def fitted(contender: Contender) -> Contender:
        changes = {k: v for k, v in tiny.items() if k in contender.settings and args.rehearse}
        return contender._replace(settings=contender.settings | changes)

    needs = {"outside.yolov5": args.yolov5, "outside.ultralytics": args.python}
    absent = tuple(prefix for prefix, given in needs.items() if not given)
    return [
        case._replace(
            contenders=[fitted(c) for c in case.contenders if not c.job.startswith(absent)],
            rounds=1 if args.rehearse else case.rounds,
        )
        for case in PLANS[args.plan]()
        if re.search(args.only, f"{case.section}: {case.title}")
    ]


def _measure(args: argparse.Namespace, case: Case, env: dict[str, str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=env["BENCHMARK_FOLDER"]) as scratch:
        numbers = itertools.count()

        def launch(contender: Contender) -> tuple[list[str], dict[str, str], Path]:
            python = args.python if contender.job.startswith("outside") else sys.executable
            command = [python, "-m", "experiments.benchmark.turns", str(args.round_seconds)]
            own = Path(scratch, str(next(numbers)))
            caches = dict.fromkeys(
                ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), str(own)
            )
            return command, env | caches | (contender.environment or {}), own.with_suffix(".log")

        results = contest(case.contenders, case.rounds, launch)
    return {"section": case.section, "title": case.title, "results": results}


def _stop(*_: Any) -> None:
    raise TimeoutError


def main() -> int:
    args = _arguments()
    cases, kind = _cases(args), args.plan.removesuffix("-short")
    path = (args.out or ROOT / "experiments" / "results") / f"benchmark-{kind}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    report: dict[str, Any] = {
        "machine": describe(args.device, args.python),
        "cases": [],
    }
    earlier = read_json(path) if args.only and path.exists() else report
    if earlier["machine"] != report["machine"]:
        raise InputError(f"{path}: is from {earlier['machine']}; run without --only")
    done = {(case["section"], case["title"]): case for case in earlier["cases"]}
    signal.signal(signal.SIGALRM, _stop)
    signal.signal(signal.SIGTERM, _stop)  # or suspended contenders would be left behind
    signal.alarm(round(60 * (args.minutes or 8 * (args.plan == "gpu-short"))))
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        steps = {c.settings.get("every", 1) for case in cases for c in case.contenders}
        workspace.lay_out(Path(folder), args.data, args.splits, steps | {1})
        env = environment(args.device, Path(folder), args.yolov5)
        for case in cases:
            print(f"{case.section}: {case.title}", file=sys.stderr)
            try:
                done[case.section, case.title] = measured = _measure(args, case, env)
            except TimeoutError:
                print("Out of time: this case and the rest are left out", file=sys.stderr)
                break
            failed |= any("failure" in result for result in measured["results"])
            write_json(path, report := report | {"cases": list(done.values())})
    signal.alarm(0)
    text, page = tables.render(report), ROOT / "docs" / "performance.md"
    print(text)
    if report["cases"] and not args.out:
        write_whole(page, tables.insert(page.read_text(encoding="utf-8"), kind, text))
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
