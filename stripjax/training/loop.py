"""The epochs: steps, validation and saves, until the run is finished or told to stop."""

import copy
import itertools
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import jax
import numpy as np

from stripjax import hosts
from stripjax.console import say
from stripjax.errors import TrainingError
from stripjax.evaluation.scores import MEAN_APS, score
from stripjax.inference.detector import Detector
from stripjax.inference.jax_engine import JaxEngine
from stripjax.models.cost import count_parameters
from stripjax.runtime import on_cpu
from stripjax.training.capacity import require_room
from stripjax.training.checkpoints import Checkpoints
from stripjax.training.display import Display, describe_scores
from stripjax.training.interruption import Interruption, leave
from stripjax.training.memory import KeptMemory
from stripjax.training.parallel import Parallel
from stripjax.training.profile import Profile
from stripjax.training.progress import Snapshot
from stripjax.training.recorder import Recorder
from stripjax.training.setup import Setup
from stripjax.training.start import position, start
from stripjax.training.step import Outcome, State
from stripjax.training.validation import HeldOut
from stripjax.training.workdir import CHECKPOINTS

# The host runs this many steps ahead of a GPU, which never idles while the progress bar stays true.
_STEPS_AHEAD = 4
# Hosts with GPUs ask each other only this often whether to pause, since asking empties that queue.
_STEPS_BETWEEN_POLLS = 16
_SCORES = (*MEAN_APS, "precision", "recall")


class Loop:
    """Trains in a claimed workdir, from its latest checkpoint if it has one."""

    def __init__(self, setup: Setup, workdir: Path, started: float) -> None:
        self._setup, self._config, self._workdir = setup, setup.config, workdir
        self._steps = setup.order.steps_per_epoch
        self._parallel = Parallel(setup.step, setup.config.parallel, jax.devices())
        self._rates = jax.jit(setup.step.optimiser.rates)
        self._checkpoints = Checkpoints(workdir / CHECKPOINTS)
        self.validation = HeldOut(setup.data.splits["val"], keep=True)
        self._recorder: Recorder | None = None
        state, self.best, self.progress = start(setup, self._checkpoints)
        self.parameters = count_parameters(self.best["params"])
        self._state = self._parallel.replicate(state)
        self._origin = started - self.progress.wall_seconds
        description = setup.describe(state.anchors, self.progress.inherited)
        self._engine = JaxEngine(
            setup.step.model, description, self.best, setup.config.precision, jax.local_devices()
        )
        self.description, self._detector = description, Detector(description, self._engine)

    def run(self) -> Detector:
        """Returns a compiled detector with the best weights."""
        with ExitStack() as stack:
            with hosts.together():
                if hosts.is_first():
                    recorder = Recorder(
                        self._workdir,
                        self._checkpoints,
                        self.description,
                        Snapshot(self._state, self.best, self.progress),
                    )
                    self._recorder = stack.enter_context(closing(recorder))
            if not self._finished():
                self._train(stack)
        if len(self.progress.history) < self._config.epochs:
            say(f"Stopped early: no better validation score in {self._config.patience} epochs")
        return self._detector_with(self.best)

    def _detector_with(self, weights: Any) -> Detector:
        return Detector(self.description, self._engine.with_variables(weights))

    def _finished(self) -> bool:
        done, config = len(self.progress.history), self._config
        stale = self._validates(done) and 0 < config.patience <= done - self.progress.best_epoch
        return done >= config.epochs or stale

    def _validates(self, epoch: int) -> bool:
        return epoch % self._config.validate_every == 0 or epoch == self._config.epochs

    def _train(self, stack: ExitStack) -> None:
        config, progress, pipeline = self._config, self.progress, self._setup.pipeline
        done, total = int(self._state.step), config.epochs * self._steps
        with hosts.together():
            store = self._parallel.replicate(pipeline.store())
            # A run that was stopped in its last validation has no step left, but compiles as any.
            source = stack.enter_context(closing(pipeline.feeds(done, total + 1)))
            first = next(source)
        feeds = itertools.chain([first], source)
        step_bytes = self._compile(store, first)
        if config.init_from and not done:
            scores = self._validate(self.best, bool)
            say(f"Before training: {describe_scores(scores)}")

        batch = config.batch_size
        self._display = Display(config.epochs, self._steps * batch, done * batch)
        self._memory = KeptMemory(step_bytes * jax.local_device_count())
        self._interruption = Interruption()
        self._profile = Profile(self._workdir, config.profile_steps * hosts.is_first())
        for part in (self._display, self._memory, self._interruption, self._profile):
            stack.callback(part.close)
        while not (self._finished() or self._signal()):
            self._run_until_save(store, feeds)
            with progress.waiting("saving"):
                state = self._fetch_state()
            if progress.steps == self._steps:
                with progress.waiting("validation"):
                    self._validate_epoch(state.averaged)
            self._save(state)
        with hosts.together():
            if self._recorder:
                self._recorder.wait()
        if number := self._signal():
            say(f"Stopped and saved {position(progress, self._steps)}; the same command resumes")
            leave(number)

    def _fetch_state(self) -> State:
        state = jax.tree.map(np.array, self._state)  # copies: the next step reuses the buffers
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(state)):
            raise self._diverged("the weights overflowed")
        return state

    def _signal(self) -> int:
        """The signal that any host has had, or 0."""
        return max(hosts.gather(self._interruption.number))

    def _compile(self, store: Any, feed: Any) -> int:
        """Returns the step's working memory on each device, in bytes."""
        say(f"Compiling for {self.parameters:,} parameters")
        clock = time.perf_counter()
        with ThreadPoolExecutor(1) as pool:  # tracing the step would leave the other cores idle
            detector = pool.submit(self._detector.compile)
            memory: Any = self._parallel.compile(self._state, store, feed).memory_analysis()
            detector.result()
        with hosts.together():
            require_room(memory.temp_size_in_bytes, self._config, self._setup.pipeline.name)
            self._detector(np.zeros((2, 1, 1, 1), np.uint8))
        self._rates(0)
        self.progress.compile_seconds += time.perf_counter() - clock
        return memory.temp_size_in_bytes

    def _run_until_save(self, store: Any, feeds: Iterator[Any]) -> None:
        """Goes to the next validation, unless some host wants to save sooner."""
        since, progress = time.perf_counter(), self.progress
        while True:
            self._take_steps(store, feeds, since)
            if progress.steps < self._steps or self._validates(progress.epoch):
                return
            self._end_epoch({})
            if any(hosts.gather(self._wants_pause(since))):
                return

    def _take_steps(self, store: Any, feeds: Iterator[Any], since: float) -> None:
        """Goes to the end of the epoch, unless some host wants to save sooner."""
        ahead = 0 if on_cpu() else _STEPS_AHEAD
        between_polls = 1 if on_cpu() or jax.process_count() == 1 else _STEPS_BETWEEN_POLLS
        clock = time.perf_counter()
        running: deque[Outcome] = deque()
        for taken in range(1, self._steps - self.progress.steps + 1):
            with self.progress.waiting("data"):
                feed = next(feeds)
            self._state, outcome = self._parallel(self._state, store, feed)
            running.append(outcome)
            if len(running) > ahead:
                self._count(running.popleft())
            if taken % between_polls == 0 and any(hosts.gather(self._wants_pause(since))):
                break
        for outcome in running:
            self._count(outcome)
        self.progress.seconds += time.perf_counter() - clock

    def _wants_pause(self, since: float) -> bool:
        overdue = time.perf_counter() - since > 60 * self._config.checkpoint_minutes
        failed = self._recorder and self._recorder.failed
        return bool(self._interruption.number or overdue or failed)

    def _count(self, outcome: Outcome) -> None:
        progress = self.progress
        progress.count(jax.device_get(outcome))
        if progress.skipped_in_a_row > self._config.max_skipped or progress.skipped == self._steps:
            count = progress.skipped_in_a_row
            raise self._diverged(f"the loss or gradients were not finite {count} time(s) in a row")
        self._memory.tidy()
        self._profile.tick()
        self._display.advance(progress.epoch, self._config.batch_size)

    def _diverged(self, cause: str) -> TrainingError:
        return TrainingError(
            f"{self._workdir}: diverged in epoch {self.progress.epoch}: {cause}. Nothing saved is "
            "affected. Try a lower optimiser.learning_rate, or precision=float32 on a GPU"
        )

    def _validate(self, weights: Any, give_up: Any) -> dict[str, float]:
        """The validation scores of `weights`, or none if a host had to `give_up`."""
        detector, samples = self._detector_with(weights), self.validation.samples
        found = self.validation.detect(detector, give_up)
        if len(found) < len(samples):
            return {}
        summary = hosts.on_first(lambda: score(samples, found, detector.classes).summary)
        return {f"val_{key}": summary[key] for key in _SCORES}

    def _validate_epoch(self, weights: Any) -> None:
        progress = self.progress
        if scores := self._validate(weights, lambda: self._interruption.number):
            self._end_epoch(scores)
            if progress.best_epoch == len(progress.history):
                self.best = weights
            self._display.show(progress.history[-1])

    def _end_epoch(self, scores: dict[str, float]) -> None:
        rates = self._rates(self.progress.epoch * self._steps - 1)
        figures = {"learning_rate": float(rates.learning_rate), **scores, "time": time.time()}
        self.progress.end_epoch(self._config.batch_size, self._setup.step.loss.TERMS, figures)

    def _save(self, state: State) -> None:
        self.progress.wall_seconds = time.perf_counter() - self._origin
        with hosts.together():
            if self._recorder:
                self._recorder.save(Snapshot(state, self.best, copy.deepcopy(self.progress)))
