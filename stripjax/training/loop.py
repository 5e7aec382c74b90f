"""The epochs: steps, validation, the best model and checkpoints."""

import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import jax
import numpy as np

from stripjax.console import say
from stripjax.data.dataset import Sample
from stripjax.errors import TrainingError
from stripjax.evaluation.scores import MIN_SCORE, Scores, score
from stripjax.inference.detections import Detections
from stripjax.inference.detector import Detector
from stripjax.inference.model_file import write_model
from stripjax.models.cost import count_parameters
from stripjax.training.anchors import fit_anchors
from stripjax.training.checkpoints import Checkpoints, Progress
from stripjax.training.logs import Logs
from stripjax.training.loss import TERMS
from stripjax.training.memory import KeptMemory
from stripjax.training.setup import Setup
from stripjax.training.step import Parallel, State
from stripjax.training.workdir import CHECKPOINTS, MODEL

# The host runs this many steps ahead of a GPU, which never idles while the progress bar stays true.
_STEPS_AHEAD = 4


def detect_and_score(detector: Detector, samples: list[Sample]) -> tuple[list[Detections], Scores]:
    found = detector([sample.path for sample in samples], MIN_SCORE)
    return found, score(samples, found, detector.classes)


class Loop:
    """Trains in a claimed workdir, from its latest checkpoint if it has one."""

    def __init__(self, setup: Setup, workdir: Path, started: float) -> None:
        self._setup, self._config, self._workdir = setup, setup.config, workdir
        self._parallel = Parallel(setup.step, setup.config.parallel, jax.devices())
        self._started = started

    def run(self) -> tuple[Progress, Detector]:
        """Returns the run's record, and a compiled detector with the last epoch's weights."""
        setup, config = self._setup, self._config
        steps = setup.order.steps_per_epoch
        with ExitStack() as stack:
            checkpoints = stack.enter_context(closing(Checkpoints(self._workdir / CHECKPOINTS)))
            state, progress = self._start(checkpoints)
            origin = self._started - progress.wall_seconds
            description = setup.describe(np.asarray(state.anchors))
            detector = Detector(setup.step.model, description, _ema(state), config.precision)
            if self._finished(progress):
                return progress, detector

            store = self._parallel.replicate(setup.pipeline.store())
            source = setup.pipeline.feeds(int(state.step), config.epochs * steps)
            first = next(stack.enter_context(closing(source)))
            feeds = itertools.chain([first], source)
            say(f"Compiling for {count_parameters(state.variables['params']):,} parameters")
            clock = time.perf_counter()
            step_bytes = self._parallel.compile(state, store, first)
            detector([sample.path for sample in setup.data.splits["val"][:2]])
            progress.compile_seconds += time.perf_counter() - clock

            logs = Logs(self._workdir, progress.history, config.epochs, steps * config.batch_size)
            stack.callback(logs.close)
            memory = stack.enter_context(closing(KeptMemory(step_bytes)))
            while not self._finished(progress):
                state, row = self._train_epoch(state, store, feeds, logs, memory, progress)
                row |= self._validate(detector, _ema(state), progress)
                progress.history.append(row)
                progress.wall_seconds = time.perf_counter() - origin
                checkpoints.save(state, progress)
                logs.record(row)
        if len(progress.history) < config.epochs:
            say(f"Stopped early: no better validation score in {config.patience} epochs")
        return progress, detector

    def _finished(self, progress: Progress) -> bool:
        done = len(progress.history)
        return done >= self._config.epochs or done - progress.best_epoch >= self._config.patience

    def _start(self, checkpoints: Checkpoints) -> tuple[State, Progress]:
        setup, config = self._setup, self._config
        seed, anchors = np.uint32(config.seed), np.array(config.anchors.sizes, np.float32)
        initial_state = jax.jit(setup.initial_state)
        if restored := checkpoints.restore(initial_state.eval_shape(seed, anchors)):
            state, progress = restored
            say(f"Resuming after epoch {len(progress.history)}")
            return self._parallel.replicate(state), progress
        if config.anchors.fit:
            samples, shape = setup.data.splits["train"], setup.augmentation.shape
            fitted, coverage = fit_anchors(
                samples, shape, anchors, config.anchors.max_ratio, config.seed
            )
            action = "Kept the" if np.array_equal(fitted, anchors) else "Fitted new"
            say(f"{action} anchors, which cover {coverage:.1%} of the training boxes")
            anchors = fitted
        clock = time.perf_counter()
        state = self._parallel.replicate(jax.device_get(initial_state(seed, anchors)))
        return state, Progress(compile_seconds=time.perf_counter() - clock)

    def _train_epoch(
        self,
        state: State,
        store: Any,
        feeds: Iterator[Any],
        logs: Logs,
        memory: KeptMemory,
        progress: Progress,
    ) -> tuple[State, dict[str, Any]]:
        epoch, steps = len(progress.history) + 1, self._setup.order.steps_per_epoch
        ahead = 0 if jax.default_backend() == "cpu" else _STEPS_AHEAD
        clock, losses = time.perf_counter(), []
        for feed in itertools.islice(feeds, steps):
            state, terms = self._parallel(state, store, feed)
            losses.append(terms)
            if len(losses) > ahead:
                losses[-1 - ahead].block_until_ready()
            memory.tidy()
            logs.advance(epoch, self._config.batch_size)
        means = np.mean(jax.device_get(losses), axis=0, dtype=float)
        seconds = time.perf_counter() - clock
        progress.step_seconds += seconds
        if not all(np.isfinite(array).all() for array in jax.tree.leaves((means, _ema(state)))):
            raise TrainingError(
                f"{self._workdir}: the loss or weights stopped being finite in epoch {epoch}; "
                "try a lower optimiser.learning_rate"
            )
        rates = self._setup.step.optimiser.rates(state.step - 1)
        return state, {
            "epoch": epoch,
            "step": epoch * steps,
            "loss": float(means.sum()),
            **{f"{term}_loss": mean for term, mean in zip(TERMS, means.tolist(), strict=True)},
            "learning_rate": float(rates.learning_rate),
            "images_per_second": steps * self._config.batch_size / seconds,
        }

    def _validate(self, detector: Detector, weights: Any, progress: Progress) -> dict[str, float]:
        """Scores `weights`, and makes them the run's model if they are the best so far."""
        _, scores = detect_and_score(
            detector.with_variables(weights), self._setup.data.splits["val"]
        )
        summary = scores.summary
        fitness = 0.1 * summary["map50"] + 0.9 * summary["map50_95"]
        if fitness >= progress.best_fitness:
            progress.best_fitness, progress.best_epoch = fitness, len(progress.history) + 1
            write_model(self._workdir / MODEL, detector.description, weights)
        keys = ("map50", "map50_95", "yolov5_map50", "yolov5_map50_95", "precision", "recall")
        return {f"val_{key}": summary[key] for key in keys}


def _ema(state: State) -> Any:
    """A copy of the averaged weights that outlives the state's donation."""
    return jax.tree.map(np.array, state.optimiser.ema)
