"""Loading, overriding and checking configs."""

import ast
import difflib
import math
import runpy
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from stripjax.data import DATA_CHOICES, MIN_TILE
from stripjax.errors import InputError
from stripjax.models.architecture import STRIDES, Architecture

_PACKAGE = Path(__file__).parent
# The wheel carries the checkout's configs/ inside the package.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

AUTO = "auto"
# The keys that take "auto", each with an example of its other values.
_OR_AUTO = {
    **{"image_size": 640, "model.channels": 3, "epochs": 100, "validate_every": 1},
    **{"augment.strength": 1.0, "tiles.size": 512, "tiles.overlap": 0.25},
    "inference.threshold": 0.25,
}

Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*choices: str) -> Rule:
    return "one of " + ", ".join(choices), lambda value: value in choices


def _anchor_table(value: Any) -> bool:
    try:
        sides = [side for level in value for width, height in level for side in (width, height)]
        return {len(level) for level in value} == {3} and min(sides) > 0
    except (TypeError, ValueError):
        return False


def _window(value: Any) -> bool:
    finite = all(isinstance(end, Real) and math.isfinite(end) for end in value)
    return not value or (finite and len(value) == 2 and value[0] < value[1])


_POSITIVE: Rule = ("above 0", lambda value: value > 0)
_COUNT: Rule = (
    "a whole number above 0",
    lambda value: isinstance(value, Integral) and int(value) > 0,
)
_SHARE: Rule = ("from 0 to 1", lambda value: isinstance(value, Real) and 0 <= float(value) <= 1)
_BELOW_ONE: Rule = ("at least 0 and below 1", lambda value: 0 <= value < 1)
_PROPER_SHARE: Rule = ("between 0 and 1", lambda value: 0 < value < 1)
_RULES: dict[str, Rule] = {
    "seed": ("below 2**32", lambda value: value < 2**32),
    "precision": _one_of("auto", "float32", "bfloat16"),
    "parallel": _one_of("jit", "pmap"),
    **{f"data.{key}": _one_of(*choices) for key, choices in DATA_CHOICES.items()},
    "data.window": ("empty, or a lower and a higher value", _window),
    "data.pipeline": _one_of("auto", "resident", "tfdata"),
    "data.augment_on": _one_of("auto", "host", "device"),
    "anchors.sizes": ("levels of three positive (width, height) pairs", _anchor_table),
    "anchors.max_ratio": ("above 1", lambda value: value > 1),
    "inference.border": ("a multiple of 16", lambda value: value % 16 == 0),
    **dict.fromkeys(["epochs", "validate_every", "batch_size", "inference.max_detections"], _COUNT),
    "anchor_free.cells": _COUNT,
    "anchor_free.iou_power": _POSITIVE,
    "optimiser.method": _one_of("sgd", "muon"),
    "optimiser.schedule": _one_of("yolov5", "linear", "cosine"),
    **{f"optimiser.{key}": _POSITIVE for key in ("nominal_batch", "clip_norm", "ema_ramp")},
    **{f"optimiser.{key}": _BELOW_ONE for key in ("momentum", "warmup_momentum", "ema_decay")},
    **dict.fromkeys(["data.val_fraction", "data.test_fraction"], _PROPER_SHARE),
    **dict.fromkeys(["inference.nms_iou", "inference.threshold", "inference.recall"], _SHARE),
    "tiles.size": (
        f"0, or a whole number from {MIN_TILE}",
        lambda value: isinstance(value, Integral) and not 0 < int(value) < MIN_TILE,
    ),
    "tiles.overlap": ("from 0.05 to 0.75", lambda v: isinstance(v, float) and 0.05 <= v <= 0.75),
    "tiles.clean_share": ("from 0 to 0.9", lambda value: value <= 0.9),
    **{f"augment.{key}": _SHARE for key in ("mosaic", "flip_horizontal", "flip_vertical")},
    **{f"augment.{key}": _SHARE for key in ("translate", "hue", "saturation", "value")},
    **{f"augment.{key}": _SHARE for key in ("mixup", "calm_share", "transpose")},
    "augment.scale": _BELOW_ONE,
    "augment.strength": _SHARE,
}


def load_config(name: str | Path) -> ConfigDict:
    """Returns a locked config, from a shipped name such as "cgnet_neu" or from a Python file."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.py"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"{name}: no such config; give a file or one of {', '.join(shipped)}")
    try:
        return runpy.run_path(str(path))["get_config"]().lock()
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: get_config() failed: {type(error).__name__}: {cause}") from error


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns nested settings into dotted keys."""
    flat = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _require_known(key: str, known: Mapping[str, Any]) -> None:
    if key not in known:
        near = difflib.get_close_matches(key, known, n=1)
        hint = f"did you mean {near[0]}?" if near else "configs/base.py lists them all"
        raise InputError(f"{key}: unknown config key; {hint}")


def override(config: ConfigDict, key: str, text: str) -> None:
    """Sets a dotted key from its spelling on the command line."""
    flat = flatten(config.to_dict())
    _require_known(key, flat)
    value: Any
    try:
        if text == AUTO if key in _OR_AUTO else isinstance(flat[key], str):
            value = text
        elif isinstance(flat[key], bool):
            value = {"true": True, "false": False, "1": True, "0": False}[text.lower()]
        else:
            value = ast.literal_eval(text)
        config.update_from_flattened_dict({key: tuple(value) if type(value) is list else value})
    except (KeyError, SyntaxError, TypeError, ValueError) as error:
        like = _OR_AUTO.get(key, flat[key])
        raise InputError(f"{key}: cannot use {text!r}; give a value like {like!r}") from error


def automatic(config: ConfigDict) -> list[str]:
    """The keys that are still to be chosen from the training images."""
    flat = flatten(config.to_dict())
    return [key for key in _OR_AUTO if flat.get(key) == AUTO and key != "inference.threshold"]


def image_shape(config: ConfigDict) -> tuple[int, int]:
    """`image_size` as (height, width)."""
    size = config.image_size
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(type(side) is int and side > 0 for side in sides):
        raise InputError(f"image_size: {size!r} is not a side in pixels or (height, width)")
    step = STRIDES[-1]
    for side in sides:
        if side % step:
            nearest = max(1, round(side / step)) * step
            raise InputError(f"image_size: {side} is not divisible by {step}; try {nearest}")
    return sides


def check(config: ConfigDict) -> None:
    """Raises `InputError` for an unknown or missing key, or a value out of range."""
    flat, known = flatten(config.to_dict()), flatten(load_config("base").to_dict())
    flat |= {key: example for key, example in _OR_AUTO.items() if flat.get(key) == AUTO}
    for key, value in flat.items():
        _require_known(key, known)
        if value is None:
            raise InputError(f"{key}: cannot be None; give a value like {known[key]!r}")
        if isinstance(value, int | float) and not (math.isfinite(value) and value >= 0):
            raise InputError(f"{key}: must be 0 or more, not {value}")
        chance = key.startswith("augment.ssie.") and key != "augment.ssie.copies"
        if rule := _SHARE if chance else _RULES.get(key):
            wanted, holds = rule
            if not holds(value):
                raise InputError(f"{key}: must be {wanted}, not {value!r}")
    if missing := sorted(known.keys() - flat.keys()):
        raise InputError(f"{missing[0]}: missing from the config; start from load_config('base')")
    if config.inference.recall and config.inference.threshold != AUTO:
        raise InputError("inference.recall: needs inference.threshold=auto, to be fitted for it")
    if config.image_size != AUTO:
        image_shape(config)
    design = Architecture(**{**config.model, "channels": flat["model.channels"]})
    if design.head == "anchors" and len(config.anchors.sizes) != len(design.strides):
        raise InputError(f"anchors.sizes: needs one level for each of the strides {design.strides}")
