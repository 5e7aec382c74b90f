"""The pipeline for data of any size: `tf.data` streams images from disk."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from stripjax.data.augment import Augmentation, Batch, augment
from stripjax.data.host_tensorflow import tf
from stripjax.data.order import TILES, Order, Plan
from stripjax.data.sources import Source, Sources
from stripjax.errors import InputError

_as_written = tf.autograph.experimental.do_not_convert


def _from_numpy(function: Callable[[int], Any], like: Any) -> Callable[[tf.Tensor], Any]:
    """Wraps a function from a number to a named tuple of arrays shaped as `like`."""

    def call(number: tf.Tensor) -> Any:
        types = [tf.as_dtype(array.dtype) for array in like]
        results = tf.numpy_function(lambda n: list(function(int(n))), [number], types, False)
        return type(like)(*map(tf.ensure_shape, results, [array.shape for array in like]))

    return _as_written(call)


class TfDataPipeline:
    """With `on_host`, the augmentation runs inside `tf.data`; otherwise inside the step."""

    def __init__(
        self, sources: Sources, order: Order, augmentation: Augmentation, on_host: bool
    ) -> None:
        self._sources, self._order, self._on_host = sources, order, on_host
        self._failure: InputError | None = None
        self._augment = partial(augment, augmentation)
        self.name = f"tfdata, augmenting on the {'host' if on_host else 'device'}"

    def store(self) -> tuple[()]:
        return ()

    def feeds(self, start: int, stop: int) -> Generator[Any, None, None]:
        parallel = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": True}
        plans = tf.data.Dataset.range(start, stop)
        plans = plans.map(_from_numpy(self._order.plan, self._order.plan(start)))
        indices = plans.map(_as_written(lambda plan: tf.reshape(plan.indices, [-1]))).unbatch()
        sources = indices.map(_from_numpy(self._load, self._sources.blank()), **parallel)
        sources = sources.batch(TILES, drop_remainder=True)
        feeds = tf.data.Dataset.zip(sources.batch(self._order.rows, True), plans)
        if self._on_host:
            from jax.experimental import jax2tf  # only now, or it would import TensorFlow first

            converted = jax2tf.convert(
                self._augment, with_gradient=False, native_serialization_platforms=["cpu"]
            )
            feeds = feeds.map(_as_written(converted), **parallel)
        for feed in feeds.prefetch(2).as_numpy_iterator():
            if self._failure:
                raise self._failure
            yield feed

    def _load(self, index: int) -> Source:
        # Raised inside tf.data, the error would come out wrapped in a page of its text.
        try:
            return self._sources.load(index)
        except InputError as error:
            self._failure = error
            return self._sources.blank()

    def finish(self, store: tuple[()], feed: Batch | tuple[Source, Plan]) -> Batch:
        return feed if isinstance(feed, Batch) else self._augment(*feed)
