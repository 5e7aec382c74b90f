"""Scoring during a run, with the images shared among all devices of all hosts."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from stripjax import hosts
from stripjax.data.dataset import Sample
from stripjax.evaluation.scores import MIN_SCORE
from stripjax.inference.detections import Detections
from stripjax.inference.detector import Detector

_KEPT_BYTES = 2**29
_CHUNK = 16  # images decoded between looks at `give_up`


class HeldOut:
    """Validation or test images. With `keep`, about `_KEPT_BYTES` of them are decoded once."""

    def __init__(self, samples: Sequence[Sample], keep: bool = False) -> None:
        self.samples = samples
        self._room = _KEPT_BYTES if keep else 0
        self._kept: list[Any] = []

    def detect(self, detector: Detector, give_up: Callable[[], Any] = bool) -> list[Detections]:
        """Each sample's detections, on every host. The list is short if one had to `give_up`."""

        def work(share: Sequence[Sample]) -> list[Any]:
            paths = [sample.path for sample in share]
            while self._room > 0 and (chunk := paths[len(self._kept) :][:_CHUNK]) and not give_up():
                self._kept += (prepared := detector.prepare(chunk))
                self._room -= sum(image.nbytes for image in prepared)
            stream = detector.stream(self._kept + paths[len(self._kept) :], MIN_SCORE)
            found = itertools.takewhile(lambda _: not give_up(), stream)
            return [[each.boxes, each.scores, each.class_ids] for each in found]

        return [
            Detections(boxes, scores, class_ids, detector.classes)
            for boxes, scores, class_ids in hosts.share_out(work, self.samples)
        ]
