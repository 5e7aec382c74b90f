"""From a config's `data` section to checked, split images, alike on every host."""

import dataclasses
import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stripjax import hosts
from stripjax.data import synthetic
from stripjax.data.checks import Checked, check, read_section
from stripjax.data.dataset import Dataset, Sample, Splits
from stripjax.data.division import Division, divide
from stripjax.data.images import Window
from stripjax.data.problems import Problems
from stripjax.data.splits import NEW, SPLITS
from stripjax.errors import InputError


@dataclasses.dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    splits: Splits
    grey: bool
    window: Window | None
    synthetic: bool
    fingerprints: dict[str, dict[str, str]]  # by image name: its split, pixels and labels
    leaked: list[Sample]  # left out of training
    warnings: Problems
    caveat: str = ""  # why no score on these images can be taken at face value
    made_from: Sequence[Sample] = ()  # originals, if the training images were derived from any


def prepare(section: Any, workdir: Path, begun: Mapping[str, str] | None = None) -> TrainingData:
    """Reads every label, and decodes each image once, on one of the hosts.

    Synthetic images are first written into `workdir`. `begun` has each image's split in the run
    that is to be resumed.
    """
    if not section.path:
        raise InputError("data.path: not set; pass --config.data.path=FOLDER")
    generated = section.path.startswith(synthetic.SCHEME)
    with hosts.together():
        dataset = read_section(section, _generate(section.path, workdir) if generated else "")
        dataset.problems.raise_errors()
        labels = {sample: _label_digest(sample, dataset) for sample in dataset.samples}
        given = {sample: split for split, samples in dataset.splits.items() for sample in samples}
        sizes = {s: s.path.stat().st_size if isinstance(s.path, Path) else 0 for s in labels}
    hosts.require_same(
        {
            f"image {s.name}": f"{given.get(s, 'any')} split, {sizes[s]} bytes, labels {labels[s]}"
            for s in dataset.samples
        }
    )
    checked = check(dataset, section, hosts.share_out)
    checked.problems.raise_errors()
    division = divide(checked, section)
    if begun:
        division = _as_begun(checked, division, begun, listed=section.splits not in ("", NEW))
    fingerprints = {
        s.name: {"split": split, "pixels": checked.contents[s].digest[:16], "labels": labels[s]}
        for split, samples in division.splits.items()
        for s in samples
    }
    return TrainingData(
        dataset,
        division.splits,
        checked.grey,
        checked.window,
        generated,
        fingerprints,
        division.leaked,
        Problems(checked.problems + division.problems),
    )


def _as_begun(checked: Checked, now: Division, begun: Mapping[str, str], listed: bool) -> Division:
    """A run keeps its split if it has the same images, however they would be divided today."""
    samples = checked.dataset.samples
    homes = {sample.name: split for split, part in now.splits.items() for sample in part}
    same_images = homes.keys() <= begun.keys() <= {sample.name for sample in samples}
    if homes == begun or not same_images or (listed and not homes.items() <= begun.items()):
        return now
    splits = {split: [s for s in samples if begun.get(s.name) == split] for split in SPLITS}
    problems = Problems()
    message = "a new run would divide it otherwise; this one keeps its split, with any leaks"
    problems.warn("split", checked.dataset.folder, message)
    return Division(splits, [], problems)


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
