"""The switches that choose a network. The defaults are YOLOv5s."""

import dataclasses
from collections.abc import Sized

from stripjax.errors import InputError

STRIDES = (8, 16, 32)

_CHOICES = {
    "channels": (1, 3),
    "backbone": (
        *("yolov5", "darknet", "darknet_tiny", "elan"),
        *("mobilenetv3", "shufflenetv2", "ghostnet"),
    ),
    "neck": ("yolov5", "yolov3", "yolov3_tiny", "elan"),
    "stem": ("conv", "focus", "patch", "resnet"),
    "backbone_block": ("c3", "cg2", "csbl", "residual"),
    "neck_block": ("c3", "cg2", "csbl", "residual"),
    "pyramid": ("sppf", "sppf_a", "atpf", "sppcsp", "none"),
    "attention": ("ca", "se", "cbam", "eca"),
    "upsample": ("nearest", "carafe"),
    "fusion": ("concat", "weighted_last", "bifpn"),
    "head": ("anchors", "anchor_free"),
}
# The switches that another part has no place for.
_YOLOV5_ONLY = {
    "backbone": ("stem", "ghost", "deformable", "backbone_block"),
    "neck": ("bottom_up", "ghost", "neck_block", "upsample", "fusion", "asff"),
}
_FIXED = {
    "darknet_tiny": ("depths",),
    **dict.fromkeys(("mobilenetv3", "ghostnet"), ("widths", "depths")),
}


def strides_of(levels: Sized) -> tuple[int, ...]:
    """A network with fewer outputs lacks the finest."""
    return STRIDES[-len(levels) :]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The `model` section of a config; `configs/base.py` explains each field."""

    channels: int = 3
    widths: tuple[int, ...] = (32, 64, 128, 256, 512)
    depths: tuple[int, ...] = (1, 2, 3, 1)
    neck_widths: tuple[int, ...] = (128, 256, 512)
    neck_depth: int = 1
    bottom_up: bool = True
    stem: str = "conv"
    ghost: bool = False
    deformable: bool = False
    backbone_block: str = "c3"
    neck_block: str = "c3"
    cbam: bool = False
    pyramid: str = "sppf"
    attention: str = "ca"
    upsample: str = "nearest"
    fusion: str = "concat"
    asff: bool = False
    head: str = "anchors"
    head_depth: int = 0
    backbone: str = "yolov5"
    neck: str = "yolov5"

    @property
    def strides(self) -> tuple[int, ...]:
        return STRIDES[1:] if self.neck == "yolov3_tiny" else STRIDES

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            if (value := getattr(self, key)) not in choices:
                raise InputError(f"model.{key}: {value!r} is not one of {choices}")
        for key, length, step in (("widths", 5, 2), ("neck_widths", 3, 2), ("depths", 4, 1)):
            values = tuple(getattr(self, key))  # JSON gives lists, and Flax must hash this
            object.__setattr__(self, key, values)
            least = 0 if key == "depths" else 2
            usable = all(isinstance(v, int) and v >= least and v % step == 0 for v in values)
            if len(values) != length or not usable:
                kind = "positive even numbers" if step == 2 else "whole numbers"
                raise InputError(f"model.{key}: needs {length} {kind}, not {values}")
        self._refuse_idle_switches()
        if self.stem == "resnet" and not all(self.depths[:3]):
            raise InputError(f"model.depths: ResNet needs 1 or more in each of {self.depths[:3]}")
        if self.head_depth and self.head == "anchors":
            raise InputError("model.head_depth: is for the anchor-free head; set it to 0")
        if not self.bottom_up and self.fusion == "weighted_last":
            raise InputError("model.fusion: weighted_last is part of the pass that bottom_up adds")
        if not self.bottom_up and self.neck_widths[2] != self.neck_widths[1]:
            raise InputError(
                f"model.neck_widths: without model.bottom_up, the last two of {self.neck_widths} "
                "must be equal"
            )
        if self.fusion == "bifpn" and self.widths[2:4] != self.neck_widths[:2]:
            raise InputError(
                f"model.fusion: bifpn sums its inputs, so model.widths[2:4] {self.widths[2:4]} "
                f"must equal model.neck_widths[:2] {self.neck_widths[:2]}"
            )

    def _refuse_idle_switches(self) -> None:
        """An ablation that changed nothing would pass for one that made no difference."""
        for part, keys in _YOLOV5_ONLY.items():
            kind = getattr(self, part)
            for key in (*keys, *_FIXED.get(kind, ())) if kind != "yolov5" else ():
                if getattr(self, key) != (default := getattr(Architecture, key)):
                    raise InputError(
                        f"model.{key}: is not a choice with model.{part}={kind}; "
                        f"leave it at {default!r}"
                    )
        if self.backbone != "yolov5" and self.fusion == "bifpn":
            raise InputError("model.fusion: bifpn needs model.backbone=yolov5")
        if self.neck == "elan" and any(width % 4 for width in self.neck_widths):
            raise InputError(
                f"model.neck_widths: elan needs multiples of 4, not {self.neck_widths}"
            )
