"""From a config's `data` section to checked, split images."""

import dataclasses
import hashlib
import tempfile
from pathlib import Path
from typing import Any

from stripjax import hosts
from stripjax.data import synthetic
from stripjax.data.dataset import Dataset, Sample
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
    fingerprints: dict[str, dict[str, str]]  # by image name: its split, pixels and labels
    leaks: list[tuple[str, str]]  # held-out images, each with its copy among the training images


def prepare(section: Any, workdir: Path) -> TrainingData:
    """Reads every label, and decodes each image once, on one of the hosts.

    Synthetic images are first written into `workdir`.
    """
    if not section.path:
        raise InputError("data.path: not set; pass --config.data.path=FOLDER")
    folder = Path(section.path).expanduser()
    with hosts.together():
        if generated := section.path.startswith(synthetic.SCHEME):
            folder = _generate(section.path, workdir)
        dataset = read_voc(folder)
        if not dataset.classes:
            raise InputError(f"{folder}: its annotations hold no boxes")
        splits = read_splits(Path(section.splits).expanduser(), dataset) if section.splits else {}
        labels = {sample: _label_digest(sample, dataset) for sample in dataset.samples}
        given = {sample: split for split, samples in splits.items() for sample in samples}
        sizes = {sample: sample.path.stat().st_size for sample in dataset.samples}
    hosts.require_same(
        {
            f"image {s.name}": f"{given.get(s, 'any')} split, {sizes[s]} bytes, labels {labels[s]}"
            for s in dataset.samples
        }
    )
    paths = [sample.path for sample in dataset.samples]
    contents = hosts.share_out(lambda share: [list(found) for found in survey(share)], paths)
    greys, pixels = zip(*contents, strict=True)
    digests = dict(zip(dataset.samples, pixels, strict=True))
    splits = splits or make_splits(
        dataset, pixels, section.val_fraction, section.test_fraction, section.split_seed
    )

    for split, samples in splits.items():
        if not any(len(sample.boxes) for sample in samples):
            origin = Path(section.splits, f"{split}.txt") if section.splits else folder
            raise InputError(f"{origin}: the {split} split has no boxes")
    fingerprints = {
        sample.name: {"split": split, "pixels": digests[sample][:16], "labels": labels[sample]}
        for split, samples in splits.items()
        for sample in samples
    }
    trained = {digests[sample]: sample.name for sample in splits["train"]}
    held_out = splits["val"] + splits["test"]
    leaks = [(s.name, trained[digests[s]]) for s in held_out if digests[s] in trained]
    return TrainingData(dataset, splits, all(greys), generated, fingerprints, leaks)


def _label_digest(sample: Sample, dataset: Dataset) -> str:
    names = [dataset.classes[label] for label in sample.labels]
    return hashlib.sha256(ascii((names, sample.boxes.tolist())).encode()).hexdigest()[:16]


def _generate(address: str, workdir: Path) -> Path:
    count = address.removeprefix(synthetic.SCHEME)
    if not count.isdecimal():
        raise InputError(f"data.path: {address!r} needs a count, as in {synthetic.SCHEME}720")
    folder = workdir / f"synthetic-{count}"
    if not folder.exists():
        workdir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=workdir, prefix=".") as scratch:
            synthetic.write_synthetic(int(count), Path(scratch, "data"))
            if not folder.exists():  # another process may have been quicker
                Path(scratch, "data").rename(folder)
    return folder
