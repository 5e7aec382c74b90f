"""Greedy non-maximum suppression and box voting for a whole batch, with static shapes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from stripjax.boxes import area, iou

_AREA_PER_VOTE = 128  # two of the finest cells: a small box has few cells that could agree with it


class Kept(NamedTuple):
    """Each image's survivors, best first. Unused slots have score 0."""

    boxes: Array  # (B, limit, 4)
    scores: Array  # (B, limit)
    labels: Array  # (B, limit)


def vote(boxes: Array, scores: Array, box: Array, score: Array, votes: int) -> tuple[Array, Array]:
    """Moves each image's `box` to the mean of the candidates like it, and doubts a lonely one.

    A candidate weighs its score at an IoU of 1, and nothing at one half (after Gidaris and
    Komodakis, 2015). The score falls with the square root of the weight that is missing.
    """
    weights = scores * jnp.maximum(2 * iou(box[:, None], boxes) - 1, 0)
    total = jnp.maximum(weights.sum(1), 1e-12)
    shift = (weights[..., None] * (boxes - box[:, None])).sum(1) / total[:, None]
    needed = jnp.clip(area(box) / _AREA_PER_VOTE, 1, votes)
    return box + shift, jnp.minimum(score, jnp.sqrt(score * total / needed))


def nms(
    boxes: Array,
    scores: Array,
    threshold: Array | float,
    max_iou: float,
    limit: int,
    votes: int = 0,
) -> Kept:
    """Keeps up to `limit` box-class pairs that score above `threshold`, class by class.

    Each round takes every image's best pair and clears its overlaps within that class. Nothing is
    sorted or capped beforehand, and the loop ends as soon as no image has a candidate.

    Args:
        boxes: (B, N, 4).
        scores: (B, N, classes).
        threshold: the score to exceed, 0 or more; or one for each class.
        max_iou: a box that overlaps a better one by more than this is dropped.
        limit: the most detections in one image.
        votes: how many candidates must agree with a box for it to keep its score; 0 for no voting.
    """
    batch, count, classes = scores.shape
    thresholds = jnp.broadcast_to(threshold, (classes,))
    images, positions = jnp.arange(batch), jnp.arange(count)[None]
    scores = scores.swapaxes(1, 2)
    live = jnp.where(scores > thresholds[None, :, None], scores, 0)
    State = tuple[Array, Array, Array, Kept]

    def unfinished(state: State) -> Array:
        slot, _, class_best, _ = state
        return (slot < limit) & (class_best.max() > 0)

    def keep_best(state: State) -> State:
        slot, live, class_best, kept = state
        label = class_best.argmax(1)
        row = live[images, label]
        score = class_best.max(1)
        # Several times faster than argmax on a CPU, which vectorises only plain float reductions.
        best = (
            jnp.where(row == score[:, None], positions.astype(row.dtype), count).min(1).astype(int)
        )
        box = boxes[images, best]
        overlap = iou(box[:, None], boxes)
        row = jnp.where((overlap > max_iou) | (positions == best[:, None]), 0, row)
        if votes:
            box, score = vote(boxes, scores[images, label], box, score, votes)
            score = jnp.where(score > thresholds[label], score, 0)
        kept = Kept(
            kept.boxes.at[:, slot].set(box),
            kept.scores.at[:, slot].set(score),
            kept.labels.at[:, slot].set(label),
        )
        live = live.at[images, label].set(row)
        return slot + 1, live, class_best.at[images, label].set(row.max(1)), kept

    empty = Kept(
        jnp.zeros((batch, limit, 4), boxes.dtype),
        jnp.zeros((batch, limit), scores.dtype),
        jnp.zeros((batch, limit), int),
    )
    kept = lax.while_loop(unfinished, keep_best, (jnp.array(0), live, live.max(2), empty))[3]
    if not votes:
        return kept
    order = jnp.argsort(kept.scores, descending=True)
    return Kept(*(column[images[:, None], order] for column in kept))
