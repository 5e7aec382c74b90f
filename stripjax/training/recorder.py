"""Writing snapshots to the workdir while training goes on. Only the first host has a recorder."""

import errno
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from stripjax.errors import TrainingError
from stripjax.inference.description import Description
from stripjax.inference.model_file import write_model
from stripjax.training.checkpoints import Checkpoints
from stripjax.training.logs import Logs
from stripjax.training.progress import Snapshot
from stripjax.training.workdir import MODEL

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class Recorder:
    """Writes the checkpoint first, then the model and logs that follow from it.

    So nothing that a user can see is ever ahead of what a resumed run will remember.
    """

    def __init__(
        self, workdir: Path, checkpoints: Checkpoints, description: Description, start: Snapshot
    ) -> None:
        self._workdir, self._checkpoints, self._description = workdir, checkpoints, description
        self._model_epoch = 0
        self._pool = ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []  # the one under way, and the next
        with self._explained():
            self._update_model(start)
            self._logs = Logs(workdir, start.progress.history)

    @property
    def failed(self) -> bool:
        return any(write.done() and write.exception() for write in self._writes)

    def save(self, snapshot: Snapshot) -> None:
        """Returns at once. A snapshot that is still waiting its turn gives way to this one."""
        earlier = [write for write in self._writes if not write.cancel()]
        self._writes = [write for write in earlier if not write.done()]
        self._finish(write for write in earlier if write not in self._writes)
        self._writes.append(self._pool.submit(self._write, snapshot))

    def wait(self) -> None:
        self._finish(self._writes)

    def _finish(self, writes: Iterable[Future[None]]) -> None:
        with self._explained():
            for write in writes:
                write.result()

    def close(self) -> None:
        self._pool.shutdown()
        self._logs.close()

    def _write(self, snapshot: Snapshot) -> None:
        self._checkpoints.save(snapshot)
        self._update_model(snapshot)
        self._logs.catch_up(snapshot.progress.history)

    def _update_model(self, snapshot: Snapshot) -> None:
        if snapshot.progress.best_epoch != self._model_epoch:
            write_model(self._workdir / MODEL, self._description, snapshot.best)
            self._model_epoch = snapshot.progress.best_epoch

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as ValueError
            text = " ".join(str(error).split())
            cause = next((cause for cause in _NO_ROOM if cause in text), text[:200])
            raise TrainingError(
                f"{self._workdir}: cannot save: {cause}. What was saved before is intact; "
                "put this right, then run the same command to resume"
            ) from error
