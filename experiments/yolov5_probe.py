"""Runs the original YOLOv5s for `against_yolov5.py`, in YOLOv5's folder and with its Python.

yolov5_probe.py OUT.npz CLASSES             saves a new network's state dict
yolov5_probe.py OUT.npz CLASSES IN.npz      saves what it makes of the given weights and batch
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch


def results(model: Any, given: Any) -> dict[str, Any]:
    import yaml  # type: ignore[import-untyped]
    from utils.general import non_max_suppression
    from utils.loss import ComputeLoss

    weights = {key: torch.tensor(given[key]) for key in model.state_dict()}
    model.load_state_dict(weights)
    images = torch.tensor(given["images"]).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        decoded, levels = model.eval()(images)
    found = {f"inference {i}": level for i, level in enumerate(levels)}
    kept = non_max_suppression(decoded, 0.05, 0.6, multi_label=True)
    found |= {f"detections {i}": rows for i, rows in enumerate(kept)}

    # Its trainer, not its loss, scales these two gains.
    model.hyp = yaml.safe_load(Path("data/hyps/hyp.scratch-low.yaml").read_bytes())
    model.hyp["cls"] *= model.yaml["nc"] / 80
    model.hyp["obj"] *= (images.shape[-1] / 640) ** 2
    levels = model.train()(images)
    found |= {f"training {i}": level for i, level in enumerate(levels)}
    found["shared terms"] = ComputeLoss(model)(levels, torch.tensor(given["shared"]))[1]
    loss, found["apart terms"] = ComputeLoss(model)(levels, torch.tensor(given["apart"]))
    loss.backward()
    return found | {f"gradient {key}": p.grad for key, p in model.named_parameters()}


def main(out: str, classes: str, given: str | None = None) -> None:
    sys.path.insert(0, ".")
    from models.yolo import DetectionModel

    model = DetectionModel("models/yolov5s.yaml", nc=int(classes))
    found = results(model, np.load(given)) if given else model.state_dict()
    np.savez(out, **{key: tensor.detach().numpy() for key, tensor in found.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
