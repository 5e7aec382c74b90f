"""For the leak study only: a dataset with SSIE's variants as images of their own.

Nothing in the package can put an image's variants on both sides of a split. `Leaked` does.
"""

import copy
import dataclasses
import io
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from stripjax.config import image_shape
from stripjax.data.augment import Augmentation, augment
from stripjax.data.dataset import Sample
from stripjax.data.images import Embedded
from stripjax.data.order import TILES, Plan
from stripjax.data.prepare import TrainingData, prepare
from stripjax.data.sources import Sources
from stripjax.data.ssie import SSIE
from stripjax.studies import Trainer
from stripjax.training.run import train_on


def variants(
    samples: Sequence[Sample], sources: Sources, ssie: SSIE, seed: int
) -> Iterator[Sample]:
    """Each sample as it is, then its variants, no larger than `sources` loads it."""
    shape, count = sources.blank().image.shape[:2], ssie.copies + 1
    still = {field.name: 0.0 for field in dataclasses.fields(Augmentation)}
    render = jax.jit(partial(augment, Augmentation(**still | {"shape": shape, "ssie": ssie})))  # type: ignore[arg-type]
    numbers = np.arange(count, dtype=np.int32)
    for index, sample in enumerate(samples):
        tiles = jax.tree.map(
            lambda a: np.broadcast_to(a, (count, TILES, *a.shape)), sources.load(index)
        )
        keys = np.random.default_rng([seed, index]).integers(
            2**32, size=(count, 2), dtype=np.uint32
        )
        indices, kinds = np.full((count, TILES), index, np.int32), numbers[:, None].repeat(TILES, 1)
        plan = Plan(indices, kinds, np.full(count, seed, np.uint32), keys, np.zeros(count, bool))
        rendered = zip(*jax.device_get(render(tiles, plan)), strict=True)
        for number, (image, boxes, labels, valid) in enumerate(rendered):
            Image.fromarray(image.squeeze()).save(file := io.BytesIO(), "PPM")
            name = f"{sample.name}#{number}"
            path = Embedded(sample.origin, name, file.getvalue)
            yield Sample(name, path, shape, boxes[valid].astype(float), labels[valid].astype(int))


@dataclasses.dataclass(frozen=True)
class Enlarged(Trainer):
    """Splits, and then enlarges each split."""

    leaks: ClassVar[bool] = False

    def identity(self, config: ConfigDict, classes: int) -> str:
        return type(self).__name__ + super().identity(config, classes)

    def cost_identity(self, config: ConfigDict, classes: int) -> str:
        return super().identity(config, classes)

    def train(self, config: ConfigDict, classes: int, workdir: Path) -> None:
        plain = copy.deepcopy(config)
        plain.augment.ssie.copies = 0
        model = self._own_module(config, classes)
        train_on(lambda *where: self.enlarge(prepare(*where), config), plain, workdir, model)

    def enlarge(self, data: TrainingData, config: ConfigDict) -> TrainingData:
        originals, ssie = [*itertools.chain(*data.splits.values())], SSIE(**config.augment.ssie)
        sources = Sources(originals, image_shape(config), 1 if data.grey else 3, data.window)
        samples = list(variants(originals, sources, ssie, config.data.split_seed))
        if self.leaks:
            order = np.random.default_rng(config.data.split_seed).permutation(len(samples))
            samples = [samples[i] for i in order]
        stream, each = iter(samples), ssie.copies + 1
        splits = {k: list(itertools.islice(stream, each * len(v))) for k, v in data.splits.items()}
        fingerprints: dict[str, Any] = {
            sample.name: data.fingerprints[sample.name.rpartition("#")[0]] | {"split": split}
            for split, part in splits.items()
            for sample in part
        }
        # The model then knows the originals that it has seen, and `eval` refuses to test on them.
        seen = {sample.name.rpartition("#")[0] for sample in splits["train"]}
        return dataclasses.replace(
            data,
            splits=splits,
            fingerprints=fingerprints,
            caveat=self.caveat,
            made_from=[sample for sample in originals if sample.name in seen],
        )


@dataclasses.dataclass(frozen=True)
class Leaked(Enlarged):
    """Enlarges, and then splits at random."""

    leaks = True
    label = "leaked"
    caveat = (
        "LEAKED: runs marked so were trained on variants of their own test images. "
        "Their scores measure that leak, and not a detector."
    )
