"""The process that does one job of a study. It stops, and saves, when its input is closed."""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path


def _stop_with_runner() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    job = json.loads(sys.stdin.readline())
    if job["cores"]:  # before any thread starts, and before XLA counts them
        os.sched_setaffinity(0, job["cores"])
    sys.path[:] = job["path"]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_stop_with_runner, daemon=True).start()

    from filelock import FileLock

    from stripjax.errors import InputError, TrainingError
    from stripjax.files import write_json
    from stripjax.studies.plan import configured
    from stripjax.studies.study import load_study
    from stripjax.training.run import start_jax
    from stripjax.training.workdir import CHECKPOINTS

    start_jax(None, 1, None)  # alone, whatever launched the runner
    trainer = load_study(Path(job["file"]), job["source"]).study.row(job["row"]).trainer
    config, result = configured("base", job["settings"]), Path(job["result"])
    try:
        with FileLock(result.with_name(".study.lock")):  # another study may want the same run
            if result.exists():
                return
            if job["kind"] == "cost":
                write_json(result, trainer.cost(config, job["classes"]))
            else:
                trainer.train(config, job["classes"], result.parent)
                shutil.rmtree(result.with_name(CHECKPOINTS), ignore_errors=True)
    except (InputError, TrainingError, OSError) as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    main()
