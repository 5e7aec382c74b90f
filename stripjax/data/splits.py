"""A folder of train.txt, val.txt and test.txt."""

from pathlib import Path

from stripjax.data.dataset import Dataset, Sample, Splits
from stripjax.data.listing import Finder, read_text
from stripjax.errors import InputError
from stripjax.files import write_whole

SPLITS = ("train", "val", "test")
NEW = "new"  # as `data.splits`: pool the images, whatever splits they bring
_MEGABYTES = 500


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, _MEGABYTES).splitlines() if line.strip()]


def read_split(folder: Path, split: str, dataset: Dataset) -> list[Sample]:
    """The images that `split`.txt lists by stem, file name or path, in the dataset's order."""
    path, samples = folder / f"{split}.txt", dataset.samples
    known = {sample.name: [index] for index, sample in enumerate(samples)}
    finder = Finder([sample.relative or sample.name for sample in samples])
    chosen = set()
    for line in read_lines(path):
        found = known.get(line) or finder.own(finder.find(line), line)
        if not found:
            raise InputError(f"{path}: {line!r} is not a labelled image in {dataset.folder}")
        if len(found) > 1:
            choices = " or ".join(samples[index].name for index in found[:3])
            raise InputError(f"{path}: {line!r} could mean {choices}")
        chosen.add(found[0])
    if not chosen:
        raise InputError(f"{path}: the {split} split is empty")
    return [samples[index] for index in sorted(chosen)]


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


def as_text(samples: list[Sample]) -> str:
    return "".join(f"{sample.name}\n" for sample in samples)


def write_splits(folder: Path, splits: Splits) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split, samples in splits.items():
        write_whole(folder / f"{split}.txt", as_text(samples))
