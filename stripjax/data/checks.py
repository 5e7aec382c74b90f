"""Everything that is checked of a dataset, for `stripjax data` and for training alike."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stripjax.data.class_names import similar_names
from stripjax.data.dataset import Dataset, Sample
from stripjax.data.images import Window
from stripjax.data.problems import Problems
from stripjax.data.reading import read_dataset
from stripjax.data.related import RELATIONS, Link, find_links
from stripjax.data.survey import Contents, survey, window_for

_FAINT = 1 / 16  # of the window, for the range of a typical image


@dataclasses.dataclass(frozen=True)
class Checked:
    dataset: Dataset
    contents: dict[Sample, Contents]
    links: list[Link]
    window: Window | None  # None if every image has 8 bits
    problems: Problems  # the dataset's, and those that its pixels show

    @property
    def grey(self) -> bool:
        return all(each.grey for each in self.contents.values())


def read_section(section: Any, path: str | Path = "") -> Dataset:
    """The dataset that a config's `data` section describes, or that at `path`."""
    keys = {key: section[key] for key in ("format", "splits", "unlabelled", "difficult")}
    return read_dataset(path or section.path, **keys)


def check(
    dataset: Dataset,
    section: Any,
    share_out: Callable[..., Sequence[Any]] = lambda work, samples: work(samples),
) -> Checked:
    """Decodes every image. `share_out` may spread that over hosts."""
    problems, samples = Problems(dataset.problems), dataset.samples

    def work(share: Sequence[Sample]) -> list[Any]:
        part = share[0].name if 0 < len(share) < len(samples) else ""
        found = survey(share, f"{dataset.folder.resolve()} {part}")
        return [[*each[:-1], list(each.extremes)] for each in found]

    contents = [Contents(*fields) for fields in share_out(work, samples)]
    for sample, each in zip(samples, contents, strict=True):
        if each.error:
            problems.error("image", sample.path, each.error)
    if not dataset.classes and not problems.errors:
        problems.error("label", dataset.folder, "its annotations hold no boxes")
    links = find_links(samples, contents, section.group)
    for one, other, kind in links:
        if kind in ("identical", "copy"):
            problems.warn("duplicate_image", other.path, f"is {RELATIONS[kind]} {one.name}")
    _check_names(dataset, section.similar_classes, problems)

    window = window_for(contents)
    window = window and (tuple(section.window) or window)  # type: ignore[assignment]
    spans = [np.ptp(each.extremes) for each in contents if each.extremes]
    if window and np.median(spans) < _FAINT * np.ptp(window):
        brightest = max(range(len(samples)), key=lambda i: max(contents[i].extremes, default=0))
        problems.warn(
            "window",
            samples[brightest].path,
            f"is the brightest in a window of {window[0]:g} to {window[1]:g}, of which most images "
            "use under a sixteenth; set data.window if bit depths are mixed or pixels are hot",
        )
    return Checked(dataset, dict(zip(samples, contents, strict=True)), links, window, problems)


def _check_names(dataset: Dataset, policy: str, problems: Problems) -> None:
    counts = dict(zip(dataset.classes, dataset.count_boxes(dataset.samples).tolist(), strict=True))
    for rare, common, sure in similar_names(counts):
        label = dataset.classes.index(rare)
        sample = next(sample for sample in dataset.samples if label in sample.labels)
        message = (
            f"its class {rare!r} ({counts[rare]} in all) looks like a typo of "
            f"{common!r} ({counts[common]})"
        )
        if sure and policy == "refuse":
            remedy = "; if both are meant, set data.similar_classes or --similar-classes to allow"
            problems.error("class_typo", sample.origin, message + remedy)
        else:
            problems.warn("class_typo", sample.origin, message)
