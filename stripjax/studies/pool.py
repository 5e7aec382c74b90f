"""Spreading jobs over this machine's GPUs or cores, a process for each."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from stripjax.console import say
from stripjax.errors import InputError

LOG = "log.txt"
_WORKER = (sys.executable, "-P", str(Path(__file__).with_name("worker.py")))  # imports no JAX yet
_PROBE = "import jax; d = jax.devices(); print(d[0].platform, len(d), d[0].device_kind)"


class Slot(NamedTuple):
    gpu: str | None
    cores: list[int]  # none means all


class Job(NamedTuple):
    title: str
    request: Mapping[str, Any]  # for the worker
    result: Path  # the file that it must leave


@dataclasses.dataclass(frozen=True)
class Machine:
    name: str  # of what one job runs on
    gpus: Sequence[str]

    @classmethod
    def find(cls) -> "Machine":
        """Asks JAX in another process, since this one must leave the GPUs to the workers."""
        answer = subprocess.check_output([sys.executable, "-c", _PROBE], env=_shared(), text=True)
        platform, count, kind = answer.splitlines()[-1].split(maxsplit=2)
        if platform != "gpu":
            return cls(f"{len(_cores()) or os.cpu_count()} CPU cores", [])
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else list(map(str, range(int(count))))
        return cls(f"one {kind}", gpus[: int(count)])

    def slots(self, jobs: int | None) -> list[Slot]:
        """By default one for each GPU, or one with all the cores."""
        jobs = max(1, len(self.gpus)) if jobs is None else jobs
        if jobs < 1:
            raise InputError(f"--jobs: must be 1 or more, not {jobs}")
        if self.gpus:
            return [Slot(self.gpus[i % len(self.gpus)], []) for i in range(jobs)]
        cores = _cores()
        return [Slot(None, cores[i::jobs] if 1 < jobs <= len(cores) else []) for i in range(jobs)]


def _cores() -> list[int]:
    """None where a process cannot be held to some."""
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []


def _shared() -> dict[str, str]:
    """An environment in which several processes fit on one GPU."""
    return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}


def work_through(jobs: Sequence[Job], slots: Sequence[Slot], failed: dict[Path, str]) -> None:
    """A job that fails is entered in `failed` with its last words, and the rest go on."""
    waiting, free = deque(enumerate(jobs, 1)), deque(slots)
    running: dict[subprocess.Popen[bytes], tuple[Job, Slot, float]] = {}
    try:
        while waiting or running:
            while waiting and free:
                (number, job), slot = waiting.popleft(), free.popleft()
                say(f"[{number}/{len(jobs)}] {job.title}: {job.result.parent}")
                running[_start(job, slot)] = job, slot, time.monotonic()
            time.sleep(0.1)
            for process in [each for each in running if each.poll() is not None]:
                job, slot, since = running.pop(process)
                _release(process)
                free.append(slot)
                if job.result.exists():
                    say(f"Finished {job.title} in {(time.monotonic() - since) / 60:.1f} min")
                else:
                    failed[job.result] = cause = _cause(job, process.returncode)
                    say(f"Failed: {job.title}: {cause} (see {job.result.with_name(LOG)})")
    finally:
        for process in running:
            _release(process)
        for process in running:
            process.wait()


def _start(job: Job, slot: Slot) -> subprocess.Popen[bytes]:
    job.result.parent.mkdir(parents=True, exist_ok=True)
    env = _shared() | ({"CUDA_VISIBLE_DEVICES": slot.gpu} if slot.gpu else {})
    request = {**job.request, "result": str(job.result), "cores": slot.cores, "path": sys.path}
    with job.result.with_name(LOG).open("ab") as log:
        process = subprocess.Popen(_WORKER, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env)
    assert process.stdin
    process.stdin.write(json.dumps(request).encode() + b"\n")
    process.stdin.flush()
    return process


def _release(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()


def _cause(job: Job, status: int) -> str:
    lines = job.result.with_name(LOG).read_text(errors="replace").strip().splitlines()
    if status < 0:
        return f"killed by signal {-status}"
    return lines[-1] if status and lines else f"it left no {job.result.name}"
