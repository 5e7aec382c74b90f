"""How a row is trained and costed."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from stripjax.config import image_shape
from stripjax.inference.description import Description
from stripjax.inference.detector import Detector
from stripjax.inference.jax_engine import JaxEngine
from stripjax.models.architecture import Architecture
from stripjax.models.cost import describe
from stripjax.models.network import Network
from stripjax.ops.forms import textbook
from stripjax.training.anchors import given_anchors
from stripjax.training.run import train

_TIMED_SECONDS, _TIMED_CALLS = 3, 10  # at least

Timed = tuple[dict[str, float], Callable[[], Any]]  # `parameters` and `gflops`, and one detection


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Trains with stripjax. A subclass may do it in any other way.

    Its methods are given a config with no "auto" size, and the number of classes.
    """

    network: Callable[[Architecture, int], nn.Module] = Network
    label: ClassVar[str] = ""  # marks the row's name and workdirs in every output
    caveat: ClassVar[str] = ""  # heads every output of a study with such a row

    def identity(self, config: ConfigDict, classes: int) -> str:
        """Whatever decides the result beside config and data. A change to it means new runs."""
        if self.network is Network:
            return ""
        model = self._module(config, classes)
        images = np.zeros((2, *image_shape(config), config.model.channels), np.float32)

        def program(key: jax.Array, images: jax.Array) -> Any:
            return model.init_with_output(key, images, train=True)

        with textbook(True):  # which is the same on every device, and in most releases
            return jax.jit(program).lower(jax.random.key(0), images).as_text()

    def train(self, config: ConfigDict, classes: int, workdir: Path) -> None:
        """Resumes if it can. Ends by writing `results.json`, with `val` and `test` as in `eval`."""
        train(config, workdir, self._own_module(config, classes))

    def cost_identity(self, config: ConfigDict, classes: int) -> str:
        """Rows with the same one, and the same network settings, are timed once."""
        return self.identity(config, classes)

    def cost(self, config: ConfigDict, classes: int) -> dict[str, float]:
        """`parameters`, `gflops`, and `images_per_second` from one array at a time to boxes."""
        counts, call = self.to_time(config, classes)
        return counts | {"images_per_second": calls_per_second(call)}

    def to_time(self, config: ConfigDict, classes: int) -> Timed:
        model, shape = self._module(config, classes), image_shape(config)
        counts = describe(model, (*shape, config.model.channels))
        rng = np.random.default_rng(0)
        image = rng.integers(256, size=(*shape, config.model.channels), dtype=np.uint8)

        def drawn(leaf: Any) -> np.ndarray:  # compiling `init` would take longer than all the rest
            if leaf.ndim < 2:
                return np.ones(leaf.shape, leaf.dtype)
            return rng.standard_normal(leaf.shape, "f") / math.prod(leaf.shape[:-1]) ** 0.5

        blank = jax.eval_shape(model.init, jax.random.key(0), image[None].astype(np.float32))
        variables = jax.tree.map(drawn, blank)
        names, anchors = list(map(str, range(classes))), given_anchors(config)
        description = Description.from_config(config, shape, None, names, anchors, [])
        engine = JaxEngine(model, description, variables, config.precision, jax.devices()[:1])
        detector = Detector(description, engine)
        sizes = {key: counts[key] for key in ("parameters", "gflops")}
        return sizes, lambda: detector(image, threshold=1.0)

    def _module(self, config: ConfigDict, classes: int) -> nn.Module:
        return self.network(Architecture(**config.model), classes)

    def _own_module(self, config: ConfigDict, classes: int) -> nn.Module | None:
        return None if self.network is Network else self._module(config, classes)


def calls_per_second(call: Callable[[], Any]) -> float:
    """By the median call, after one to warm up."""
    call()
    moments = [time.perf_counter()]
    while len(moments) <= _TIMED_CALLS or moments[-1] - moments[0] < _TIMED_SECONDS:
        call()
        moments.append(time.perf_counter())
    return 1 / float(statistics.median(np.diff(moments)))
