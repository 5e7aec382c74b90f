"""From a config's `data` section to checked, split images."""

import dataclasses
import hashlib
import tempfile
from pathlib import Path
from typing import Any

from stripjax.data import synthetic
from stripjax.data.dataset import Dataset
from stripjax.data.images import survey
from stripjax.data.splits import Splits, make_splits, read_splits
from stripjax.data.voc import read_voc
from stripjax.errors import InputError


@dataclasses.dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    splits: Splits
    grey: bool
    synthetic: bool
    fingerprints: dict[str, str]  # of each split's names, pixels and labels
    leaks: list[tuple[str, str]]  # held-out images, each with its copy among the training images


def prepare(section: Any, workdir: Path) -> TrainingData:
    """Reads and decodes everything once. Synthetic images are first written into `workdir`."""
    if not section.path:
        raise InputError("data.path: not set; pass --config.data.path=FOLDER")
    folder = Path(section.path).expanduser()
    if generated := section.path.startswith(synthetic.SCHEME):
        folder = _generate(section.path, workdir)
    dataset = read_voc(folder)
    if not dataset.classes:
        raise InputError(f"{folder}: its annotations hold no boxes")
    splits = read_splits(Path(section.splits).expanduser(), dataset) if section.splits else None
    contents = survey([sample.path for sample in dataset.samples])
    digests = {s: content.digest for s, content in zip(dataset.samples, contents, strict=True)}
    splits = splits or make_splits(
        dataset,
        [*digests.values()],
        section.val_fraction,
        section.test_fraction,
        section.split_seed,
    )

    fingerprints = {}
    for split, samples in splits.items():
        if not any(len(sample.boxes) for sample in samples):
            origin = Path(section.splits, f"{split}.txt") if section.splits else folder
            raise InputError(f"{origin}: the {split} split has no boxes")
        facts = [(s.name, digests[s], s.boxes.tolist(), s.labels.tolist()) for s in samples]
        fingerprints[split] = hashlib.sha256(ascii((dataset.classes, facts)).encode()).hexdigest()
    trained = {digests[sample]: sample.name for sample in splits["train"]}
    held_out = splits["val"] + splits["test"]
    leaks = [(s.name, trained[digests[s]]) for s in held_out if digests[s] in trained]
    grey = all(content.grey for content in contents)
    return TrainingData(dataset, splits, grey, generated, fingerprints, leaks)


def _generate(address: str, workdir: Path) -> Path:
    count = address.removeprefix(synthetic.SCHEME)
    if not count.isdecimal():
        raise InputError(f"data.path: {address!r} needs a count, as in {synthetic.SCHEME}720")
    folder = workdir / f"synthetic-{count}"
    if not folder.exists():
        workdir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=workdir, prefix=".") as scratch:
            synthetic.write_synthetic(int(count), Path(scratch, "data"))
            Path(scratch, "data").rename(folder)
    return folder
