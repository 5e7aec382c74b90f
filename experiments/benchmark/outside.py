"""The jobs of YOLOv5 and Ultralytics, which run under their own Python and are never copied."""

import importlib
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from experiments.benchmark import workspace
from experiments.benchmark.torch_setup import CORES, autocast, tune, wait
from experiments.benchmark.turns import Turn, since_start

_CUDA = workspace.device() == "cuda"
_DEVICE = "0" if _CUDA else "cpu"


def _from_yolov5(module: str) -> Any:
    os.chdir(os.environ["BENCHMARK_YOLOV5"])
    sys.path.insert(0, os.getcwd())
    return importlib.import_module(module)


def _channels_last(model: Any) -> Any:
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


class _Epochs:
    """Ends a round with each epoch's steps, as `ours.epochs` does."""

    def __init__(self, turn: Turn, every: int) -> None:
        self._turn, self._warm, self._first = turn, False, 0.0
        self._images = len(os.listdir(workspace.subset(every) / "images" / "train"))

    def after_step(self, *_: Any) -> None:
        self._first = self._first or since_start()

    def after_steps(self, *_: Any, **__: Any) -> None:
        wait()
        self._turn.end(self._images * self._warm, first_seconds=self._first)
        self._warm = True


def training_settings(every: int, size: int) -> dict[str, Any]:
    return {
        "data": str(workspace.subset(every) / "data.yaml"),
        "project": str(workspace.own_folder()),
        "imgsz": size,
        "epochs": 300,
        "cache": "ram",
        "device": _DEVICE,
        "workers": min(CORES, 16),
    }


def yolov5_epochs(turn: Turn, half: bool, batch: int, size: int, every: int) -> None:
    train, epochs = _from_yolov5("train"), _Epochs(turn, every)
    # These would ask the network, and without an answer it would turn mixed precision off.
    train.check_git_status = train.check_requirements = lambda *_: None
    train.check_amp = lambda _: _CUDA
    if not _CUDA:
        train.smart_amp_autocast = lambda _: autocast(half)
    build = train.Model
    train.Model = lambda *a, **k: _channels_last(build(*a, **k))
    callbacks = train.Callbacks()
    callbacks.register_action("on_train_start", callback=tune)
    callbacks.register_action("on_train_batch_end", callback=epochs.after_step)
    callbacks.register_action("on_train_epoch_end", callback=epochs.after_steps)
    sys.argv[1:] = ["--weights=", "--cfg=models/yolov5s.yaml", "--noplots", f"--batch-size={batch}"]
    options = train.parse_opt()
    vars(options).update(training_settings(every, size))
    train.main(options, callbacks)


def ultralytics_epochs(turn: Turn, network: str, batch: int, size: int, every: int) -> None:
    model, epochs = importlib.import_module("ultralytics").YOLO(network), _Epochs(turn, every)
    model.add_callback("on_train_start", tune)
    model.add_callback("on_train_batch_end", epochs.after_step)
    model.add_callback("on_train_epoch_end", epochs.after_steps)
    model.train(
        **training_settings(every, size),
        batch=batch,
        amp="bf16" if _CUDA else False,
        optimizer="SGD",
        **dict.fromkeys(("plots", "pretrained", "deterministic"), False),
    )


def _untrained_yolov5() -> Any:
    model = _from_yolov5("models.yolo").Model("models/yolov5s.yaml", nc=len(workspace.classes()))
    model.names, model.nc = dict(enumerate(workspace.classes())), len(workspace.classes())
    return model


def yolov5_detector(turn: Turn, half: bool, canvas: int, batch: int, shape: list[int]) -> None:
    model = _channels_last(_untrained_yolov5().fuse().eval().to(workspace.device()))
    detect = _from_yolov5("models.common").AutoShape(model.half() if _CUDA else model)
    if not _CUDA:
        forward = model.forward
        model.forward = autocast(half)(lambda *a, **k: [forward(*a, **k)[0].float()])
    frames = workspace.frames(batch, shape)
    tune()
    turn.repeat(lambda: [boxes.cpu() for boxes in detect(list(frames), canvas).xyxy], batch)


def ultralytics_detector(
    turn: Turn, network: str, canvas: int, batch: int, shape: list[int]
) -> None:
    model, frames = (
        importlib.import_module("ultralytics").YOLO(network),
        workspace.frames(batch, shape),
    )
    model.add_callback("on_predict_start", tune)
    settings = {"imgsz": canvas, "device": _DEVICE, "quantize": 16 if _CUDA else 32}
    turn.repeat(
        lambda: [r.boxes.data.cpu() for r in model.predict(frames, verbose=False, **settings)],
        batch,
    )


def ultralytics_onnx(turn: Turn, canvas: int, shape: list[int], tiling: Any) -> None:
    """YOLO26n with no predictor around it. Tiles take a core each, and are not merged."""
    cv2, runtime = map(importlib.import_module, ("cv2", "onnxruntime"))
    workspace.own_folder().mkdir()
    os.chdir(workspace.own_folder())
    model = importlib.import_module("ultralytics").YOLO("yolo26n.yaml")
    narrow = type(model.model)("yolo26n.yaml", nc=len(workspace.classes()), verbose=False)
    narrow.args, narrow.task, model.model = model.model.args, model.task, narrow
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1 if tiling else CORES
    session = runtime.InferenceSession(
        model.export(format="onnx", imgsz=canvas, nms=False), options
    )
    (frame,) = workspace.frames(1, shape)

    def detect(image: Any) -> Any:
        blob = cv2.dnn.blobFromImage(image, 1 / 255, (canvas, canvas))
        (rows,) = session.run(None, {"images": blob})[0]
        assert rows.shape[1] == 6, "not end to end"
        return rows[rows[:, 4] > 0.25]

    if not tiling:
        turn.repeat(lambda: detect(frame), 1)
    side, _, overlap = tiling
    tops, lefts = (
        np.linspace(0, n - side, math.ceil((n - side) / int(side * (1 - overlap))) + 1, dtype=int)
        for n in shape
    )
    tiles = [frame[y : y + side, x : x + side] for y in tops for x in lefts]
    pool = ThreadPoolExecutor(CORES)
    turn.repeat(lambda: list(pool.map(detect, tiles)), shape[0] * shape[1])


def yolov5_command(turn: Turn, verb: str, canvas: int, split: str) -> None:
    weights, lists = workspace.own_folder().with_suffix(".pt"), workspace.subset(1)
    torch.save({"model": _untrained_yolov5()}, weights)
    given: Any
    module, given = {
        "eval": ("val", {"data": str(lists / "data.yaml"), "task": split, "plots": False}),
        "predict": ("detect", {"source": str(lists / "images" / split), "nosave": True}),
    }[verb]
    given |= {"weights": str(weights), "project": str(workspace.own_folder()), "half": _CUDA}
    given |= {"imgsz": canvas if verb == "eval" else (canvas, canvas), "device": _DEVICE}
    words = ["-c", f"import {module}; {module}.run(**{given!r})"]
    env = os.environ | {"OMP_NUM_THREADS": str(CORES)}
    turn.repeat(lambda: subprocess.run([sys.executable, *words], env=env, check=True), 1)
