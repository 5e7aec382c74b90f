"""Orbax checkpoints: the step's state, and the run's progress as JSON."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from stripjax.errors import InputError
from stripjax.training.step import State

FORMAT_VERSION = 1


@dataclasses.dataclass
class Progress:
    """What a run has done so far, over all the times that it was started."""

    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # a row an epoch
    best_epoch: int = 0
    best_fitness: float = -1.0
    step_seconds: float = 0.0
    compile_seconds: float = 0.0
    wall_seconds: float = 0.0


def _named(state: State) -> dict[str, Any]:
    """The state's arrays by path, so that the format does not depend on any library's classes."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator=":"): leaf for path, leaf in leaves}


class Checkpoints:
    """Keeps the two latest epochs. Saving goes on in the background until `close`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def save(self, state: State, progress: Progress) -> None:
        arrays = jax.tree.map(np.array, _named(state))  # copies: the next step reuses the buffers
        record = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress)}
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(arrays), progress=ocp.args.JsonSave(record)
        )
        self._manager.save(len(progress.history), args=items)

    def restore(self, like: State) -> tuple[State, Progress] | None:
        """The latest checkpoint, if there is one. `like` gives the arrays' names and shapes."""
        epoch = self._manager.latest_step()
        if epoch is None:
            return None
        place = self._folder / str(epoch)

        def read(item: str, how: Any) -> Any:
            try:
                return self._manager.restore(epoch, args=ocp.args.Composite(**{item: how}))[item]
            except Exception as error:
                cause = " ".join(str(error).split())[:200]
                raise InputError(f"{place}: cannot restore the checkpoint: {cause}") from error

        record = read("progress", ocp.args.JsonRestore())
        if (version := record.pop("format_version")) > FORMAT_VERSION:
            raise InputError(f"{place}: format version {version} needs a newer stripjax")
        blanks = {name: np.empty(leaf.shape, leaf.dtype) for name, leaf in _named(like).items()}
        arrays = read("state", ocp.args.StandardRestore(blanks))
        leaves = [np.asarray(arrays[name], blank.dtype) for name, blank in blanks.items()]
        return jax.tree.unflatten(jax.tree.structure(like), leaves), Progress(**record)

    def close(self) -> None:
        self._manager.close()
