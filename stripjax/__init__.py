"""Steel surface-defect detection in JAX.

Names load on first use, so that inference imports nothing that only training needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stripjax.config import load_config
    from stripjax.errors import ExportError, InputError, TrainingError
    from stripjax.export.writing import export_onnx
    from stripjax.inference.detections import Detections
    from stripjax.inference.detector import Detector
    from stripjax.training.run import train

__version__ = "0.8.1"
__all__ = [
    "Detections",
    "Detector",
    "ExportError",
    "InputError",
    "TrainingError",
    "export_onnx",
    "load_config",
    "train",
]

_HOMES = {
    "Detections": "inference.detections",
    "Detector": "inference.detector",
    "ExportError": "errors",
    "export_onnx": "export.writing",
    "InputError": "errors",
    "TrainingError": "errors",
    "load_config": "config",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stripjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"stripjax.{_HOMES[name]}"), name)
