"""How far a run has come: all that the host must remember to go on as if it had never stopped."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from stripjax.models.network import Variables
from stripjax.training.step import Outcome, State


def fitness(map50: float, map50_95: float) -> float:
    """What chooses the best epoch."""
    return 0.1 * map50 + 0.9 * map50_95


@dataclasses.dataclass
class Progress:
    """What a run has done so far, over all the times that it was started."""

    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # a row an epoch
    best_epoch: int = 0
    best_fitness: float = -1.0
    inherited: list[str] = dataclasses.field(default_factory=list)  # `init_from`'s `trained_on`
    skipped_in_a_row: int = 0
    step_seconds: float = 0.0
    compile_seconds: float = 0.0
    wall_seconds: float = 0.0
    waiting_seconds: dict[str, float] = dataclasses.field(  # `data` is part of `step_seconds`
        default_factory=lambda: dict.fromkeys(("data", "validation", "saving"), 0.0)
    )
    # Of the epoch under way:
    steps: int = 0
    skipped: int = 0
    loss_sums: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 3)
    seconds: float = 0.0

    @property
    def epoch(self) -> int:
        """The epoch under way, from 1."""
        return len(self.history) + 1

    @contextmanager
    def waiting(self, cause: str) -> Iterator[None]:
        clock = time.perf_counter()
        yield
        self.waiting_seconds[cause] += time.perf_counter() - clock

    def count(self, outcome: Outcome) -> None:
        self.steps += 1
        if outcome.applied:
            self.skipped_in_a_row = 0
            terms = outcome.terms.tolist()
            self.loss_sums = [a + b for a, b in zip(self.loss_sums, terms, strict=True)]
        else:
            self.skipped += 1
            self.skipped_in_a_row += 1

    def end_epoch(self, batch_size: int, terms: Sequence[str], figures: dict[str, float]) -> None:
        """Adds the epoch's row, and notes if the validation scores in `figures` are the best."""
        if "val_map50" in figures:
            merit = fitness(figures["val_map50"], figures["val_map50_95"])
            if merit >= self.best_fitness:
                self.best_fitness, self.best_epoch = merit, self.epoch
        means = [total / (self.steps - self.skipped) for total in self.loss_sums]
        row = {
            "epoch": self.epoch,
            "step": self.epoch * self.steps,
            "loss": sum(means),
            **{f"{term}_loss": mean for term, mean in zip(terms, means, strict=True)},
            "skipped_steps": self.skipped,
            "images_per_second": self.steps * batch_size / self.seconds,
            **figures,
        }
        self.history.append(row)
        self.step_seconds += self.seconds
        self.steps, self.skipped, self.loss_sums, self.seconds = 0, 0, [0.0] * len(terms), 0.0


class Snapshot(NamedTuple):
    """A run between two steps, in host memory. Its model file and logs follow from this."""

    state: State
    best: Variables  # the averaged weights of `progress.best_epoch`
    progress: Progress
