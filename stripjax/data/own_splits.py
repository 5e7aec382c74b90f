"""The splits that a dataset brings: in lists, in its labels, or as folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from stripjax.data.dataset import Sample, Splits
from stripjax.data.formats.annotation import Annotation
from stripjax.data.listing import ROLES, Finder, Listing, split_named_by
from stripjax.data.problems import Problems
from stripjax.data.splits import read_lines

Place = tuple[Path, str, Path]  # what says so, a split's name, and its list or folder of images
_LIST = re.compile(rf"({'|'.join(ROLES)})(\d{{4}}|_list)?", re.IGNORECASE)
_OTHER_TASKS = ("Action", "Layout", "Segmentation")  # VOC's folders beside ImageSets/Main


def own_splits(
    listing: Listing,
    samples: dict[Sample, list[Annotation]],
    places: list[Place],
    problems: Problems,
) -> Splits:
    """Splits under the dataset's own names. They may overlap, and need not hold every image."""
    members: dict[str, set[Sample]] = {}
    said: dict[Sample, tuple[Path, str]] = {}
    ordered = list(samples)
    finder = Finder([sample.relative for sample in ordered])
    for source, name, place in places or _lists(listing):
        with problems.noting("split", place):
            found = list(_members(place, listing, ordered, finder, problems))
            for sample in found:
                first, role = said.setdefault(sample, (source, ROLES[name]))
                if first != source and role != ROLES[name] and "trainval" not in (role, name):
                    problems.error(
                        "split",
                        listing.root,
                        f"is split in several ways, by {first} and {source}; choose with "
                        "--config.data.splits or --splits, or give one data.yaml as the path",
                    )
                    return {}
            if found:
                members.setdefault(name, set()).update(found)

    listed = {ROLES[name] for name in members}
    for sample, annotations in samples.items():
        if sample not in said:
            folders = sample.relative, listing.relative(annotations[0].origin)
            by_folder = [split_named_by(path.rpartition("/")[0]) for path in folders]
            names = [each.split for each in annotations if each.split]
            for name in names or [name for name in by_folder if name][:1]:
                if ROLES[name] not in listed:
                    members.setdefault(name, set()).add(sample)
    return {name: [s for s in ordered if s in members[name]] for name in sorted(members)}


def _lists(listing: Listing) -> Iterator[Place]:
    for path in listing.files(".txt"):
        named = _LIST.fullmatch(path.stem)
        if named and path.parent.name not in _OTHER_TASKS and not listing.has_image_for(path):
            yield path.parent, named[1].lower(), path


def _members(
    place: Path, listing: Listing, samples: list[Sample], finder: Finder, problems: Problems
) -> Iterator[Sample]:
    if place.is_dir():
        inside = f"{os.path.relpath(place, listing.root)}/".removeprefix("./")
        yield from (sample for sample in samples if sample.relative.startswith(inside))
        return
    near = os.path.relpath(place, listing.root)
    for line in read_lines(place):
        # Some lists go on, after the image, with its label file or a flag.
        found = finder.own(finder.find(line, near) or finder.find(line.split()[0], near), line)
        if len(found) == 1:
            yield samples[found[0]]
        elif found:
            problems.error("split", place, f"{line!r} could mean several images")
        elif not listing.finder.find(line):
            problems.warn("missing_image", place, f"lists {line!r}, which was not found")
