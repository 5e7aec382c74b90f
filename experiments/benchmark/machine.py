"""What the contenders run on, and the environment that they start in."""

import os
import re
import subprocess
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stripjax import __version__

ROOT = Path(__file__).resolve().parents[2]


def describe(device: str, peers_python: str | None) -> str:
    def output(*words: Any) -> str:
        return subprocess.check_output(words, text=True).strip()

    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["a CPU"]
    parts = [f"{len(os.sched_getaffinity(0))} cores of {names[0]}"]
    if device == "cuda":
        parts.append(output("nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"))
    parts.append(f"stripjax {__version__}")
    parts += [
        f"{name} {version(name)}" for name in ("jax", "torch", "pycocotools") if find_spec(name)
    ]
    if peers_python:
        asking = "import importlib.metadata as m; print(m.version('ultralytics'))"
        parts.append(f"ultralytics {output(peers_python, '-c', asking)}")
    return ", ".join(parts)


def environment(device: str, folder: Path, yolov5: Path | None = None) -> dict[str, str]:
    """Caches start empty, and the outside programs neither install nor fetch anything."""
    settings = folder / "settings"
    (settings / "Ultralytics").mkdir(parents=True)
    for place in (settings, settings / "Ultralytics"):
        (place / "Arial.ttf").write_bytes(b"")
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "BENCHMARK_FOLDER": str(folder),
        "BENCHMARK_DEVICE": device,
        "BENCHMARK_YOLOV5": str(yolov5 and yolov5.resolve()),
        "JAX_PLATFORMS": "cuda,cpu" if device == "cuda" else "cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "YOLO_OFFLINE": "1",
        **dict.fromkeys(("YOLO_AUTOINSTALL", "YOLOv5_AUTOINSTALL"), "false"),
        **dict.fromkeys(("YOLO_CONFIG_DIR", "YOLOV5_CONFIG_DIR"), str(settings)),
    }
