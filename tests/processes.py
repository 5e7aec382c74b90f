"""Runs real processes for the tests. As a script it is `stripjax`, training `helpers.Small`.

CUE="Display.advance 11 SIGKILL" has the process send itself that signal at the 11th call.
READS=FILE has it list there each image that it decodes.
"""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

PATIENCE = 300  # seconds; only a hang takes this long


def train_words(config, workdir):
    """The arguments that train `config`."""
    from stripjax.config import flatten

    flags = [f"--config.{key}={value}" for key, value in flatten(config.to_dict()).items()]
    return ["train", "--config=base", f"--workdir={workdir}", *flags]


def free_port():
    with socket.socket() as probe:
        probe.bind(("localhost", 0))
        return probe.getsockname()[1]


def cluster_words(port, host):
    return [f"--coordinator=localhost:{port}", "--num-processes=2", f"--process-id={host}"]


def launch(words, script=__file__, **environment):
    return subprocess.Popen(
        [sys.executable, str(script), *map(str, words)],
        env=os.environ | {key: str(value) for key, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes):
    """Each process's exit status and output."""
    try:
        outputs = [process.communicate(timeout=PATIENCE)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, text) for process, text in zip(processes, outputs, strict=True)]


def before_call(owner, name, number, action, set_attribute=setattr):
    """Has `action` run just before the `number`th call of a function or method."""
    original, calls = getattr(owner, name), itertools.count(1)

    def cued(*args, **kwargs):
        if next(calls) == number:
            action()
        return original(*args, **kwargs)

    set_attribute(owner, name, cued)


def wait_for_each_save(recorder_class):
    """Or the speed of the disk would decide which checkpoints exist at a given step."""
    save = recorder_class.save

    def save_and_wait(self, snapshot):
        save(self, snapshot)
        self.wait()

    recorder_class.save = save_and_wait


def main():
    from helpers import Small

    from stripjax.cli.main import main
    from stripjax.data import images
    from stripjax.training import checkpoints, recorder, run
    from stripjax.training.display import Display
    from stripjax.training.logs import Logs
    from stripjax.training.parallel import Parallel

    if cue := os.environ.get("CUE"):
        target, number, name = cue.split()
        owner, attribute = target.split(".")
        owners = {"Display": Display, "Logs": Logs, "Parallel": Parallel}
        owners |= {"checkpoints": checkpoints, "recorder": recorder}
        send = lambda: os.kill(os.getpid(), signal.Signals[name])  # noqa: E731
        before_call(owners[owner], attribute, int(number), send)
        if owner == "Display":
            wait_for_each_save(recorder.Recorder)

    run.train = partial(run.train, model=Small(2))

    reads, is_deep = [], images._is_deep_colour  # which each decoding asks once

    def note(image):
        reads.append(Path(image.filename).stem)
        return is_deep(image)

    images._is_deep_colour = note
    try:
        return main(sys.argv[1:])
    finally:
        if path := os.environ.get("READS"):
            Path(path).write_text(json.dumps(reads))


if __name__ == "__main__":
    sys.exit(main())
