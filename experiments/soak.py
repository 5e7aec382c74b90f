"""Kills a run again and again, and checks that it ends exactly as an undisturbed one.

    python experiments/soak.py
    python experiments/soak.py --config.data.pipeline=tfdata
    python experiments/soak.py --hosts 2

Each `kill -9` comes at a random moment of start-up, of training or of a save. It trains the demo,
and passes on any --config.KEY=VALUE. On a GPU, use the deterministic mode.
"""

import argparse
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

TRAIN = Path(__file__).parent.parent / "train.py"
TIMINGS = ("time", "images_per_second")
PHASES = ("start-up", "training", "save")


class Run:
    """One start of the command, as a process for each host."""

    def __init__(self, workdir: Path, flags: list[str], hosts: int) -> None:
        with socket.socket() as probe:
            probe.bind(("localhost", 0))
            cluster = [f"--coordinator=localhost:{probe.getsockname()[1]}"]
        command = [sys.executable, str(TRAIN), f"--workdir={workdir}", *flags, *cluster]
        self.log = workdir.with_suffix(".log")
        with self.log.open("w") as log:
            self.processes = [
                subprocess.Popen(
                    [*command, f"--num-processes={hosts}", f"--process-id={host}"],
                    stdout=log,
                    stderr=log,
                )
                for host in range(hosts)
            ]

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            require(self.processes[0].poll() is None, f"the run ended early; see {self.log}")
            time.sleep(0.002)

    def kill(self, rng: random.Random) -> None:
        """Kills one host, and the rest a little later, as a scheduler would."""
        for i, process in enumerate(rng.sample(self.processes, len(self.processes))):
            time.sleep(rng.random() * bool(i))
            process.kill()
            process.wait()

    def finish(self) -> None:
        statuses = [process.wait() for process in self.processes]
        require(not any(statuses), f"the run failed; see {self.log}")


def require(condition: bool, failure: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


def history(workdir: Path) -> list[dict[str, Any]]:
    path = workdir / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def untimed(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: value for key, value in row.items() if key not in TIMINGS} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--hosts", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="for the moments of the kills")
    args, passed_on = parser.parse_known_args()
    keys = {"data.path": "synthetic://180", "epochs": 2 * args.kills + 5, "image_size": 96}
    flags = ["--config=demo", *(f"--config.{k}={v}" for k, v in keys.items()), *passed_on]
    folder, rng = Path(tempfile.mkdtemp(prefix="soak-")), random.Random(args.seed)
    calm, soaked = folder / "undisturbed", folder / "killed"

    Run(calm, flags, args.hosts).finish()
    expected = history(calm)
    epoch_seconds = (expected[-1]["time"] - expected[0]["time"]) / (len(expected) - 1)
    start_seconds, logged = 5.0, 0
    for kill in range(1, args.kills + 1):
        run, began, phase = Run(soaked, flags, args.hosts), time.monotonic(), rng.choice(PHASES)
        if phase == "start-up":
            time.sleep(rng.uniform(0, start_seconds))
        else:
            run.wait_until(lambda run=run: "images/s" in run.log.read_text())  # type: ignore[misc]
            start_seconds = time.monotonic() - began - epoch_seconds
            if phase == "save":
                run.wait_until((soaked / "checkpoints" / ".partial").exists)
            time.sleep(rng.uniform(0, epoch_seconds * (0.25 if phase == "save" else 1.5)))
        run.kill(rng)
        rows, torn = history(soaked), (soaked / "checkpoints" / ".partial").exists()
        require(len(rows) >= logged, f"{soaked}: logged epochs were lost")
        require(untimed(rows) == untimed(expected[: len(rows)]), f"{soaked}: the log differs")
        require("damaged" not in run.log.read_text(), f"{soaked}: a checkpoint was damaged")
        if logged := len(rows):
            load_file(soaked / "model.safetensors")
        print(f"kill {kill}: {phase}, {logged} epochs logged{', a partial save left' * torn}")

    Run(soaked, flags, args.hosts).finish()
    require(untimed(history(soaked)) == untimed(expected), f"{soaked}: the log differs")
    models = {(workdir / "model.safetensors").read_bytes() for workdir in (calm, soaked)}
    require(len(models) == 1, f"{soaked}: the model differs")
    print(f"PASSED: the log and model in {soaked} are those of the undisturbed run")


if __name__ == "__main__":
    main()
