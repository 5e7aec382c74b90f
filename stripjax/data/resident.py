"""The pipeline for data that fits in device memory: the host sends only indices."""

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

        def fill(indices: list[int]) -> None:
            for index, source in zip(indices, self._sources.load_together(indices), strict=True):
                for column, array in zip(store, source, strict=True):
                    column[index] = array

        with decoders(self._sources.largest_file) as pool:
            list(pool.map(fill, self._sources.by_file()))
        return store

    def feeds(self, start: int, stop: int) -> Generator[Plan, None, None]:
        return (self._order.plan(step) for step in range(start, stop))

    def finish(self, store: Source, feed: Plan) -> Batch:
        sources = jax.tree.map(lambda column: column[feed.indices], store)
        return augment(self._augmentation, sources, feed)
