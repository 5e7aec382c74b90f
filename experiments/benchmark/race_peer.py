"""Ultralytics' run in `race`, under its own Python: writes `curve.json` and `found.json`."""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

from experiments.benchmark import workspace
from experiments.benchmark.outside import training_settings
from experiments.benchmark.torch_setup import tune


def main(settings: dict[str, Any]) -> None:
    model = importlib.import_module("ultralytics").YOLO(settings.pop("model"))
    curve: list[list[float]] = []

    def validated(trainer: Any) -> None:
        scores = [trainer.metrics[f"metrics/{key}(B)"] for key in ("mAP50", "mAP50-95")]
        curve.append([time.time(), *map(float, scores)])

    model.add_callback("on_train_start", tune)
    model.add_callback("on_fit_epoch_end", validated)
    given = training_settings(1, settings["imgsz"]) | settings
    amp = "bf16" if workspace.device() == "cuda" else False
    model.train(**given, amp=amp, channels_last=True, plots=False, deterministic=False)
    (workspace.root() / "curve.json").write_text(json.dumps(curve[: settings["epochs"]]))

    # By its validator, whose border and NMS score better than its predictor's.
    shared = {key: given[key] for key in ("data", "project", "imgsz", "device")}
    folder = model.val(**shared, split="test", save_json=True, plots=False).save_dir
    found = json.loads((Path(folder) / "predictions.json").read_text())
    for each in found:
        each |= {"image_id": Path(each["file_name"]).stem, "category_id": each["category_id"] - 1}
    (workspace.root() / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
