"""stripjax's jobs."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

import stripjax
from experiments.benchmark import workspace
from experiments.benchmark.roofline import least_work
from experiments.benchmark.turns import Turn, since_start
from stripjax.config import image_shape
from stripjax.data.reading import read_dataset
from stripjax.data.tiles import Tiling
from stripjax.inference.description import Description
from stripjax.inference.model_file import write_model
from stripjax.models.architecture import Architecture
from stripjax.models.network import Network
from stripjax.ops.deform import deform_conv
from stripjax.runtime import configure
from stripjax.training.adapt import adapted_to_path


def configured(network: str, batch: int, size: Any, every: int = 1, **keys: Any) -> ConfigDict:
    config = stripjax.load_config(network)
    config.batch_size = batch
    config.image_size = size if isinstance(size, int) else tuple(size)
    config.data.path, config.data.splits = map(
        str, (workspace.root() / "data", workspace.subset(every))
    )
    config.optimiser.warmup_epochs = config.optimiser.warmup_min_steps = 0
    config.update_from_flattened_dict(keys)
    return config


def epochs(turn: Turn, **settings: Any) -> None:
    """`stripjax.train`. A round is one validation and save, and the next epoch's steps."""
    from stripjax.training.progress import Progress

    config, count = configured(**settings), Progress.count
    lists = workspace.subset(settings.get("every", 1))
    steps = -(-len((lists / "train.txt").read_text().splitlines()) // config.batch_size)
    first: list[float] = []
    rounds: list[float] = []

    def counted(progress: Progress, outcome: Any) -> None:
        count(progress, outcome)
        first[:] = first or [since_start()]
        if progress.steps == steps and progress.epoch == 1:
            progress.waiting_seconds = dict.fromkeys(progress.waiting_seconds, 0.0)
            turn.end(first_seconds=first[0])
        elif progress.steps == steps:
            rounds.append(turn.elapsed())
            waiting = sum(progress.waiting_seconds.values()) / sum(rounds)
            turn.end(steps * config.batch_size, waiting=waiting)

    Progress.count = counted  # type: ignore[method-assign, assignment]
    stripjax.train(config, workspace.own_folder())


def start(turn: Turn, cold: bool, **settings: Any) -> None:
    """Each round is a new process, from its launch to the end of its first training step."""
    code = f"from experiments.benchmark.ours import first_step; first_step({settings!r})"
    shared = str(workspace.root() / f"cache-{settings['network']}")

    def launch(cache: str) -> None:
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", code], env=env, check=True)

    turn.end()
    for number in range(10**6):  # the first cold start fills the cache that the warm ones read
        launch(str(workspace.own_folder() / str(number)) if cold and number else shared)
        turn.end(1)


def first_step(settings: dict[str, Any]) -> None:
    from stripjax.training.progress import Progress

    Progress.count = lambda *_: os._exit(0)  # type: ignore[method-assign, assignment]
    stripjax.train(configured(**settings), workspace.own_folder())


def step(turn: Turn, copies: int = 1, **settings: Any) -> None:
    """The loop's own step, with its input pipeline, on `copies` of the training images."""
    from stripjax.data.prepare import prepare
    from stripjax.training.memory import KeptMemory
    from stripjax.training.parallel import Parallel
    from stripjax.training.run import start_jax
    from stripjax.training.setup import Setup

    start_jax()
    config = configured(**settings)
    data = prepare(config.data, workspace.own_folder())
    if copies > 1 or "data.pipeline" in settings:
        splits = {**data.splits, "train": list(data.dataset.samples) * copies}
        data = dataclasses.replace(data, splits=splits)
    setup = Setup.build(config, data, None)
    run = Parallel(setup.step, config.parallel, jax.devices()[:1])
    variables = jax.device_get(jax.jit(setup.random_variables)(0))
    anchors = jnp.array(config.anchors.sizes, jnp.float32)
    state, store = run.replicate((setup.step.init(variables, anchors), setup.pipeline.store()))
    feeds = setup.pipeline.feeds(0, 10**6)
    facts: dict[str, float] = {}

    def advance() -> Any:
        nonlocal state
        if not facts:
            memory: Any = run.compile(state, store, next(feeds)).memory_analysis()
            facts["step_bytes"] = memory.temp_size_in_bytes
            KeptMemory(memory.temp_size_in_bytes)
        state, outcome = run(state, store, next(feeds))
        return outcome

    work = least_work(setup.step.model, config.batch_size, image_shape(config))
    turn.repeat(advance, config.batch_size, jax.block_until_ready, lambda: facts | work)


def deform(turn: Turn, layer: list[int]) -> None:
    configure()
    x, *others = map(jnp.asarray, workspace.deform_operands(*layer))
    x = x.astype("bfloat16" if workspace.device() == "cuda" else "float32")

    def total(x: jax.Array, offsets: jax.Array, mask: jax.Array, kernel: jax.Array) -> jax.Array:
        return jnp.square(deform_conv(x, offsets, mask, kernel, 2).astype(jnp.float32)).sum()

    gradients = jax.jit(jax.grad(total, range(4)))
    turn.repeat(lambda: gradients(x, *others), 1, jax.block_until_ready)


def _untrained_model(network: str, canvas: int, tiling: Tiling | None = None) -> Path:
    configure()
    config, classes = adapted_to_path(stripjax.load_config(network)), workspace.classes()
    design, side = Architecture(**config.model), canvas - 2 * config.inference.border
    images = jnp.zeros((1, 32, 32, design.channels))
    variables = jax.jit(Network(design, len(classes)).init)(jax.random.key(0), images)
    anchors = config.anchors.sizes if design.head == "anchors" else None
    stored = Description.from_config(config, (side, side), design, classes, anchors, [], tiling)
    path = workspace.own_folder().with_suffix(".safetensors")
    write_model(path, stored, jax.device_get(variables))
    return path


def detector(turn: Turn, network: str, canvas: int, batch: int, shape: list[int]) -> None:
    detect = stripjax.Detector.load(_untrained_model(network, canvas))
    frames = workspace.frames(batch, shape)
    turn.repeat(lambda: detect(frames), batch)


def deployed(turn: Turn, way: str, canvas: int, shape: list[int], tiling: Any, every: int) -> None:
    """`fast` on one frame: in a bare `session`, or by a Detector on `onnx`, `int8` or `jax`."""
    from stripjax.inference.onnx_engine import open_session

    path = _untrained_model("fast", canvas, tiling and Tiling(*tiling))
    (frame,), exported = workspace.frames(1, shape), path.with_suffix(".onnx")
    if way != "jax":
        data = read_dataset(workspace.subset(every) / "data.yaml") if way == "int8" else None
        stripjax.export_onnx(path, exported, int8=data)
    if way == "session":
        session = open_session(exported.read_bytes(), os.process_cpu_count() or 1)
        turn.repeat(lambda: session.run(None, {"image": frame}), 1)
    detect = stripjax.Detector.load(path if way == "jax" else exported)
    turn.repeat(lambda: detect(frame), shape[0] * shape[1] if tiling else 1)


def command(turn: Turn, verb: str, canvas: int, split: str) -> None:
    """A whole `stripjax` process."""
    words: list[Any] = [sys.executable, "-m", "stripjax", verb]
    if verb != "--help":
        lists = workspace.subset(1)
        scored = ["--data", workspace.root() / "data", "--splits", lists, "--split", split]
        words.append(_untrained_model("yolov5s_neu", canvas))
        words += scored if verb == "eval" else [lists / "images" / split]
    turn.repeat(lambda: subprocess.run(words, check=True), 1)
