"""Scoring during a run, with the images shared among all devices of all hosts."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from stripjax import hosts
from stripjax.data.dataset import Sample
from stripjax.evaluation.scores import MIN_SCORE
from stripjax.inference.detections import Detections
from stripjax.inference.detector import Detector


def detect(
    detector: Detector, samples: Sequence[Sample], give_up: Callable[[], Any] = bool
) -> list[Detections]:
    """Each sample's detections, on every host. The list is short if any host had to `give_up`."""

    def work(share: Sequence[Sample]) -> list[Any]:
        stream = detector.stream([sample.path for sample in share], MIN_SCORE)
        found = itertools.takewhile(lambda _: not give_up(), stream)
        return [[each.boxes, each.scores, each.class_ids] for each in found]

    return [
        Detections(boxes, scores, class_ids, detector.classes)
        for boxes, scores, class_ids in hosts.share_out(work, samples)
    ]
