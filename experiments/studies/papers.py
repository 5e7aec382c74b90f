"""What the papers' studies share: budgets, scores and the other networks' rows."""

from typing import Any

from stripjax import load_config
from stripjax.config import flatten
from stripjax.studies import Budget, figures

# For two CPU cores. With so few steps, the weights move after every batch, not after 64 images.
SHORT = {"image_size": 128, "batch_size": 16, "optimiser.nominal_batch": 16}
BUDGETS = {
    "paper": Budget(seeds=1, splits=5),
    "reduced": Budget(SHORT | {"epochs": 30, "validate_every": 5}, seeds=3),
}
# Both papers score as YOLOv5 does, and count FLOPs at 640 px.
MEASURES: dict[str, Any] = {"scores": ("yolov5_map50", "yolov5_map50_95"), "cost_size": 640}
AS_PAPERS: dict[str, Any] = MEASURES | {"budgets": BUDGETS}
WITH_RECALL: dict[str, Any] = AS_PAPERS | {"scores": (*AS_PAPERS["scores"], "precision", "recall")}
BY_CLASS: dict[str, Any] = AS_PAPERS | {"per_class": "yolov5_ap50"}
MAPS = "yolov5_map50 yolov5_map50_95"
CLASSES = "crazing inclusion pitted_surface patches rolled-in_scale scratches"

CGNET_SPEED = "The paper's images/s are from PyTorch on an RTX 3090, so only their order compares."
FPD_SPEED = "The paper's images/s are from PyTorch on an RTX 3060, so only their order compares."
FPD_LEAK = (
    "The paper's scores with SSIE are leaked: it enlarged the data before splitting it. "
    "Ours split first, so they are lower."
)
NEU_CLS = "NEU-CLS has no published boxes, so the paper's scores are on labels other than yours."

NOTE_CGNET = "The paper has no code, and this reading of its text has 7% more GFLOPs."
NOTE_FPD = "3.8 GFLOPs are in deformable convolutions, which the usual PyTorch counter skips."
NOTE_YOLOV3 = "The paper's GFLOPs fit a count of multiply-adds at 800×1280, which is 193.3 here."
NOTE_FASTER_RCNN = (
    "torchvision's, on ResNet-50 with FPN, from random weights. The paper's GFLOPs fit a count of "
    "multiply-adds at 800×1280, which is 206.0 here."
)
NOTE_SSD = (
    "torchvision's SSD300, on VGG-16, from random weights and always at 300 px. The paper's GFLOPs "
    "fit a count of multiply-adds at 512 px, which is 88.3 here."
)
FPD_TABLE_2 = figures(
    f"{MAPS} {CLASSES} images_per_second gflops",
    {
        "Faster R-CNN": (89.4, 66.2, 78.8, 82.4, 96.6, 96.8, 85.4, 96.5, 58, 206.7),
        "SSD": (62.3, 46.5, 32.7, 63.1, 69.6, 71.9, 58.4, 78.5, 73, 87.5),
        "YOLOv3": (88.8, 65.7, 76.4, 82.6, 93.7, 94.5, 84.4, 96.5, 116, 193.8),
        "YOLOv5s": (95.7, 68.6, 96.8, 91.3, 98.8, 96.4, 95.2, 95.9, 151, 16),
        "YOLOv5m": (95.3, 65.3, 96.1, 91.0, 98.4, 96.1, 94.8, 95.5, 93, 48.3),
        "YOLOv5s-FPD": (97.5, 73.7, 98.7, 94.6, 99.5, 97.8, 96.8, 97.6, 138, 20.2),
    },
)
# For each of FPD's modules: its key, and YOLOv5s's value.
FPD_MODULES = {
    "CBAM": ("model.cbam", False),
    "ASFF": ("model.asff", False),
    "CARAFE": ("model.upsample", "nearest"),
    "SPPF_A": ("model.pyramid", "sppf"),
    "DCNv2": ("model.deformable", False),
    "CSBL": ("model.neck_block", "c3"),
}


def without(*modules: str) -> dict[str, Any]:
    """The settings that take modules out of YOLOv5s-FPD."""
    return dict(FPD_MODULES[module] for module in modules)


def network(name: str) -> dict[str, Any]:
    """The settings that put a shipped config's network into another's recipe."""
    settings = flatten(load_config(name).to_dict())
    return {k: v for k, v in settings.items() if k.startswith(("model.", "anchors."))}
