"""Holding an exported graph to the JAX model.

Each stage is compared on the same input. End to end, two candidates of nearly equal score could
swap places in NMS through rounding alone, and a sound export would fail.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import onnx

from stripjax import boxes as geometry
from stripjax.data.images import resize
from stripjax.inference.description import Description
from stripjax.inference.onnx_engine import open_session
from stripjax.inference.preprocessing import Preprocessing
from stripjax.ops.nms import nms

TOLERANCES = {"grey_levels": 1, "pixels": 0.1, "score": 2e-4}
_STAGES = ("canvas", "all_boxes", "all_scores")
_COMPARED = 50  # about this many candidates go into NMS


def probes(how: Preprocessing) -> Iterator[np.ndarray]:
    """Blotchy images, grey and coloured: one that fits as it is, one to shrink, one to enlarge."""
    rng, tiling = np.random.default_rng(0), how.tiling
    usual = np.array([tiling.height, tiling.width] if tiling else [how.height, how.width])
    largest = np.array(tiling.largest_whole) if tiling else 2 * usual
    for shape, channels in ((usual, 1), (largest * (1, 0.77), 3), (usual * (0.41, 0.6), 3)):
        height, width = np.maximum(shape, 1).astype(int).tolist()
        blotches = resize(rng.integers(200, size=(9, 9, channels), dtype="u1"), (height, width), 3)
        image = blotches + rng.integers(56, size=blotches.shape, dtype="u1")
        if how.window:
            image = np.interp(image, (0, 255), how.window).clip(0, 2**16 - 1).astype(np.uint16)
        yield image


def differences(
    model: onnx.ModelProto, description: Description, candidates: Callable[[Any], Any]
) -> dict[str, float]:
    """The largest, by the keys of `TOLERANCES`. Pixels are the canvas's."""
    model = copy.deepcopy(model)
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, _STAGES))
    session, how = open_session(model.SerializeToString(), 1), description.preprocessing
    suppress = jax.jit(
        lambda boxes, scores, least: nms(boxes, scores, least, *description.suppression)
    )
    gaps: dict[str, list[Any]] = {name: [] for name in TOLERANCES}
    for image in probes(how):
        canvas, boxes, scores = session.run(_STAGES, {"image": image})
        our_boxes, our_scores = jax.device_get(candidates(canvas[None]))
        gaps["grey_levels"].append(canvas.astype(int) - how.to_canvas(image))
        gaps["pixels"].append(boxes - our_boxes)
        gaps["score"].append(scores - our_scores)

        # Half-way between two scores, and low enough that any model has something to suppress.
        best = np.unique(scores)[-_COMPARED:]
        thresholds = np.full(len(description.classes), best[:2].mean(), np.float32)
        found = session.run(None, {"image": image, "thresholds": thresholds})[:3]
        kept = [column[0] for column in jax.device_get(suppress(boxes, scores, thresholds))]
        kept[0] = how.to_image(kept[0], image.shape)
        kept = [column[(kept[1] > 0) & (geometry.area(kept[0]) > 0)] for column in kept]
        scale = min(how.height / image.shape[0], how.width / image.shape[1])
        for name, gap in zip(("pixels", "score"), _unpaired(found, kept, scale), strict=True):
            gaps[name].append(gap)
    return {name: float(np.max([abs(gap).max() for gap in each])) for name, each in gaps.items()}


def _unpaired(theirs: Any, ours: Any, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """How far the boxes and scores of each side are from their nearest on the other."""
    if len(theirs[1]) != len(ours[1]) or not len(ours[1]):
        gap = np.array(np.inf if len(theirs[1]) != len(ours[1]) else 0)
        return gap, gap
    apart = abs(theirs[0][:, None] - ours[0][None]).max(-1) * scale
    apart[theirs[2][:, None] != ours[2][None]] = np.inf
    nearest = (apart + abs(theirs[1][:, None] - ours[1][None])).argmin(1)
    return np.r_[apart.min(0), apart.min(1)], theirs[1] - ours[1][nearest]
