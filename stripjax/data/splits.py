"""Dividing a dataset into training, validation and test images."""

import hashlib
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from stripjax.data.dataset import Dataset, Sample
from stripjax.errors import InputError
from stripjax.files import write_whole

SPLITS = ("train", "val", "test")
Splits = dict[str, list[Sample]]


def _read_names(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "not UTF-8 text")
        raise InputError(f"{path}: cannot read the split: {cause}") from error
    return [line.strip() for line in lines if line.strip()]


def read_split(folder: Path, split: str, dataset: Dataset) -> list[Sample]:
    """The images that `split`.txt lists by stem, file name or path, in the dataset's order."""
    path = folder / f"{split}.txt"
    known = {sample.name for sample in dataset.samples}
    names = set()
    for line in _read_names(path):
        entry = PureWindowsPath(line)  # understands both kinds of slash
        name = next((n for n in (line, entry.name, entry.stem) if n in known), None)
        if name is None:
            raise InputError(f"{path}: {line!r} is not a labelled image in {dataset.folder}")
        names.add(name)
    if not names:
        raise InputError(f"{path}: the {split} split is empty")
    return [sample for sample in dataset.samples if sample.name in names]


def read_splits(folder: Path, dataset: Dataset) -> Splits:
    splits = {split: read_split(folder, split, dataset) for split in SPLITS}
    home: dict[str, str] = {}
    for split, samples in splits.items():
        for sample in samples:
            if home.setdefault(sample.name, split) != split:
                raise InputError(
                    f"{folder / split}.txt: {sample.name} is also in {home[sample.name]}.txt"
                )
    return splits


def write_splits(folder: Path, splits: Splits) -> None:
    folder.mkdir(exist_ok=True)
    for split, samples in splits.items():
        write_whole(folder / f"{split}.txt", "".join(f"{sample.name}\n" for sample in samples))


def make_splits(
    dataset: Dataset, digests: Sequence[str], val: float, test: float, seed: int
) -> Splits:
    """Gives each split its share of every class, and keeps identical pictures together.

    An image counts towards its rarest class, and images without boxes form a class of their own.
    """
    if val + test >= 1:
        raise InputError("data.val_fraction and data.test_fraction leave nothing to train on")
    copies: dict[str, list[Sample]] = {}
    for sample, digest in zip(dataset.samples, digests, strict=True):
        copies.setdefault(digest, []).append(sample)
    images_with = np.bincount(np.concatenate([np.unique(s.labels) for s in dataset.samples]))

    def stratum(group: list[Sample]) -> int:
        labels = sorted({int(label) for sample in group for label in sample.labels})
        return min(labels, key=lambda label: images_with[label], default=len(images_with))

    def lot(group: list[Sample]) -> bytes:
        # A hash, because NumPy's shuffles may change between its releases.
        return hashlib.sha256(f"{seed}/{group[0].name}".encode()).digest()

    shares = dict(zip(SPLITS, (1 - val - test, val, test), strict=True))
    splits: Splits = {split: [] for split in SPLITS}
    dealt = 0
    for group in sorted(copies.values(), key=lambda group: (stratum(group), lot(group))):
        dealt += len(group)
        owed = {split: shares[split] * dealt - len(splits[split]) for split in SPLITS}
        splits[max(owed, key=owed.__getitem__)] += group
    for split, samples in splits.items():
        if not samples:
            raise InputError(
                f"{dataset.folder}: {len(copies)} distinct image(s) leave the {split} split empty"
            )
        samples.sort(key=lambda sample: sample.name)
    return splits
