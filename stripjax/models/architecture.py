"""The switches that choose a network. The defaults are YOLOv5s."""

import dataclasses

from stripjax.errors import InputError

STRIDES = (8, 16, 32)

_CHOICES = {
    "channels": (1, 3),
    "stem": ("conv", "focus", "patch", "resnet"),
    "backbone_block": ("c3", "cg2", "csbl", "residual"),
    "neck_block": ("c3", "cg2", "csbl", "residual"),
    "pyramid": ("sppf", "sppf_a", "atpf"),
    "attention": ("ca", "se", "cbam", "eca"),
    "upsample": ("nearest", "carafe"),
    "fusion": ("concat", "weighted_last", "bifpn"),
    "head": ("anchors", "anchor_free"),
}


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
