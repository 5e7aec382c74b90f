"""Comparing decoding and NMS."""

from typing import Any

import jax
import numpy as np
from scipy.optimize import linear_sum_assignment

from stripjax import boxes as geometry
from stripjax.evaluation.scores import MIN_SCORE
from stripjax.inference.description import Description
from stripjax.models.head import decode
from stripjax.ops.nms import nms
from stripjax.parity.comparison import Comparison, Difference, as_array
from stripjax.parity.modules import channels_first
from stripjax.parity.precision import Precision
from stripjax.twin import detect

_SAME_BOX = 0.99  # the IoU at which two detections are the same one


def compare_detections(
    precision: Precision, stored: Description, ours: Any, theirs: Any, into: Comparison
) -> None:
    """Decodes and suppresses each side's own outputs, at the threshold that scoring uses."""
    anchors = precision.arrays(stored.anchor_array)
    settings: Any = MIN_SCORE, *stored.suppression
    our_candidates = jax.jit(decode)(ours, anchors)
    kept = jax.device_get(jax.jit(nms, static_argnums=(3, 4, 5))(*our_candidates, *settings))
    their_candidates = detect.decode(
        [channels_first(precision.tensor(x)) for x in theirs],
        jax.tree.map(precision.tensor, anchors),
    )

    def add(name: str, a: Any, b: Any) -> None:
        into.differences.append(Difference.between(precision.name, "detections", name, a, b))

    add("candidate boxes", our_candidates[0], their_candidates[0])
    add("candidate scores", our_candidates[1], their_candidates[1])
    paired: list[tuple[np.ndarray, ...]] = []
    total = 0
    for boxes, scores, labels, found in zip(
        *kept, detect.suppress(*their_candidates, *settings), strict=True
    ):
        other = {key: as_array(tensor) for key, tensor in found.items()}
        total += int((scores > 0).sum()) + len(other["scores"])
        overlap = geometry.iou(as_array(boxes)[:, None], other["boxes"][None])
        overlap *= (labels[:, None] == other["labels"]) & (scores[:, None] > 0)
        best = np.array(linear_sum_assignment(overlap, maximize=True))
        i, j = best[:, overlap[*best] > _SAME_BOX]
        paired.append((boxes[i], other["boxes"][j], scores[i], other["scores"][j]))
    our_boxes, their_boxes, our_scores, their_scores = map(
        np.concatenate, zip(*paired, strict=True)
    )
    lone = total - 2 * len(our_scores)
    note = f"{lone} of {total} are found by one side only"
    into.differences.append(
        Difference(precision.name, "detections", "pairing", lone, lone / max(total, 1), note=note)
    )
    add("kept boxes", our_boxes, their_boxes)
    add("kept scores", our_scores, their_scores)
