"""Which images and which randomness each step gets, as a function of the seed and the step."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

TILES = 4


class Plan(NamedTuple):
    """What decides one augmented image; or a batch of them, with a leading axis."""

    indices: Any  # (TILES,) the image, then its mosaic partners
    variants: Any  # (TILES,) each one's SSIE variant; 0 is the original
    seed: Any  # the run's seed, which with an index and a variant fixes that variant
    key: Any  # (2,) key data for everything else
    calm: Any  # whether the step is in the run's calm end


@functools.lru_cache(maxsize=4)
def _permutation(seed: int, lap: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, lap]).permutation(count)


@dataclasses.dataclass(frozen=True)
class Order:
    """Cuts consecutive permutations of the images into full batches, and takes one host's rows."""

    seed: int
    images: int
    batch_size: int
    ssie_copies: int
    host: int = 0
    hosts: int = 1
    calm_from: float = math.inf  # in epochs
    # The last `clean` of the `images` stand for tiles of a pool, which each lap draws anew.
    clean: int = 0
    clean_pool: int = 0

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.images // self.batch_size)

    @property
    def rows(self) -> int:
        return self.batch_size // self.hosts

    def plan(self, step: int) -> Plan:
        size = self.batch_size
        rng = np.random.default_rng([self.seed, 1, step])
        indices = rng.integers(self.images, size=(size, TILES), dtype=np.int32)
        for row in range(size):
            lap, position = divmod(step * size + row, self.images)
            indices[row, 0] = _permutation(self.seed, lap, self.images)[position]
        if self.clean:
            self._draw_clean(indices, step)
        key = rng.integers(2**32, size=(size, 2), dtype=np.uint32)
        variants = rng.integers(self.ssie_copies + 1, size=(size, TILES), dtype=np.int32)
        calm = np.full(size, step >= self.calm_from * self.steps_per_epoch)
        whole = (indices, variants, np.full(size, self.seed, np.uint32), key, calm)
        return Plan(*(np.split(array, self.hosts)[self.host] for array in whole))

    def _draw_clean(self, indices: np.ndarray, step: int) -> None:
        first = self.images - self.clean
        laps = (step * self.batch_size + np.arange(self.batch_size)[:, None]) // self.images
        turns = (laps * self.clean + indices - first) % self.clean_pool
        drawn = first + _permutation(self.seed, 0, self.clean_pool)[turns]
        np.copyto(indices, drawn, where=indices >= first, casting="unsafe")
