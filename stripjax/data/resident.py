"""The pipeline for data that fits in device memory: the host sends only indices."""

import math
from collections.abc import Generator

import jax
import numpy as np

from stripjax.data.augment import Augmentation, Batch, augment
from stripjax.data.images import decoders
from stripjax.data.order import Order, Plan
from stripjax.data.sources import Source, Sources


class ResidentPipeline:
    name = "resident"

    def __init__(self, sources: Sources, order: Order, augmentation: Augmentation) -> None:
        self._sources, self._order, self._augmentation = sources, order, augmentation

    def store(self) -> Source:
        count = len(self._sources)
        store = Source(*(np.empty((count, *a.shape), a.dtype) for a in self._sources.blank()))
        with decoders(max(math.prod(s.shape) for s in self._sources.samples)) as pool:
            for index, source in enumerate(pool.map(self._sources.load, range(count))):
                for column, array in zip(store, source, strict=True):
                    column[index] = array
        return store

    def feeds(self, start: int, stop: int) -> Generator[Plan, None, None]:
        return (self._order.plan(step) for step in range(start, stop))

    def finish(self, store: Source, feed: Plan) -> Batch:
        sources = jax.tree.map(lambda column: column[feed.indices], store)
        return augment(self._augmentation, sources, feed)
