"""From a folder, a dataset's file or a TFDS name to a `Dataset`. Only images' headers are read."""

import dataclasses
import os
from collections import Counter
from pathlib import Path
from types import ModuleType

import numpy as np

from stripjax.data.cleaning import clean
from stripjax.data.dataset import Dataset, Sample
from stripjax.data.formats import coco, cvat, labelme, tfds, voc, yolo, yolo_project
from stripjax.data.formats.annotation import Annotation, Mark
from stripjax.data.images import Embedded, ImageFile, read_header
from stripjax.data.listing import Listing, without_suffix
from stripjax.data.own_splits import own_splits
from stripjax.data.pairing import pair
from stripjax.data.problems import Problems
from stripjax.data.splits import NEW, read_splits
from stripjax.errors import InputError

_READERS = {"voc": voc, "yolo": yolo, "coco": coco, "labelme": labelme, "cvat": cvat, "tfds": tfds}
_FORMATS_OF_FILE = {
    ".json": ("coco", "labelme", "tfds"),
    ".xml": ("cvat", "voc"),
    **dict.fromkeys([*yolo_project.PROJECT_SUFFIXES, ".names"], ("yolo",)),
}
Labelled = tuple[tuple[int, int], list[Mark], list[Annotation]]  # with the image's shape


def read_dataset(
    path: str | Path,
    format: str = "auto",
    splits: str | Path = "",
    unlabelled: str = "skip",
    difficult: str = "auto",
) -> Dataset:
    """Reads all that can be read, and lists the rest in `problems`.

    The arguments are the config's `data` keys of the same names.
    """
    listing = _list(str(path))
    format, module, files = _recognise(listing, format)
    problems, annotations, read = Problems(), [], module.reader(listing)
    broken = set()
    for file in files:
        with problems.noting("label", file):
            broken.add(file)
            annotations += read(file)
            broken.remove(file)
    paired = pair(annotations, listing, problems)
    if not paired and not broken and annotations:
        raise InputError(f"{problems[0]}; no label has its image under {listing.root}")

    spoilt = {listing.images[i] for file in broken for i in listing.finder.find(file.stem)}
    for image in listing.images:
        if image not in paired and image not in spoilt:
            if unlabelled == "clean":
                paired[image] = [Annotation(image, [], by_stem=True)]
            else:
                message = "has no labels, so it is left out; data.unlabelled=clean or "
                problems.warn("unlabelled", image, message + "--unlabelled clean says defect-free")
    labelled = _clean_all(paired, problems)
    classes = sorted({m.label for _, marks, _ in labelled.values() for m in marks if not m.crowd})
    ignoring = difficult == "ignore" or (difficult == "auto" and voc.CLASSES.issuperset(classes))
    samples = _samples(listing, labelled, classes, ignoring)
    _note_classes(format, listing, annotations, classes, problems)

    dataset = Dataset(listing.root, tuple(classes), tuple(samples), format, {}, problems)
    if splits == NEW or (splits and problems.errors):  # lists are not to blame for unread labels
        return dataset
    if splits:
        return dataclasses.replace(dataset, splits=read_splits(Path(splits).expanduser(), dataset))
    projects = yolo_project.read_projects(listing) if format == "yolo" else []
    places = [(project.path, *place) for project in projects for place in project.places]
    return dataclasses.replace(dataset, splits=own_splits(listing, samples, places, problems))


def _list(address: str) -> Listing:
    if address.startswith(tfds.SCHEME):
        return Listing(tfds.locate(address))
    path = Path(address).expanduser()
    if path.is_dir():
        return Listing(path)
    if not path.exists():
        raise InputError(f"{path}: no such folder or file")
    suffix = path.suffix.lower()
    if suffix not in _FORMATS_OF_FILE:
        raise InputError(
            f"{path}: not a folder or a dataset's file ({', '.join(_FORMATS_OF_FILE)})"
            + "; unpack it first" * (suffix in (".zip", ".tar", ".gz", ".tgz", ".rar", ".7z"))
        )
    if suffix in yolo_project.PROJECT_SUFFIXES:
        return Listing(yolo_project.home(path), path)
    # Labels are often in a folder beside the images' own.
    path = Path(os.path.abspath(path))
    listing = Listing(path.parent, path)
    for folder in path.parents[1:3]:
        if listing.images or tfds.find(listing) or Path.home().is_relative_to(folder):
            break
        listing = Listing(folder, path)
    return listing


def _recognise(listing: Listing, format: str) -> tuple[str, ModuleType, list[Path]]:
    names = _FORMATS_OF_FILE[listing.chosen.suffix.lower()] if listing.chosen else (*_READERS,)
    names = names if format == "auto" else (format,)
    found = {name: files for name in names if (files := _READERS[name].find(listing))}
    if len(found) > 1 and not any(map(listing.has_image_for, found.get("yolo", []))):
        found.pop("yolo", None)  # rows of numbers that label nothing, such as a log
    origin = listing.chosen or listing.root
    if not found:
        raise InputError(f"{origin}: holds no labels in a known format ({', '.join(names)})")
    if len(found) > 1:
        choices = " and ".join(f"{name} ({listing.relative(found[name][0])})" for name in found)
        raise InputError(
            f"{origin}: holds labels in several formats, {choices}; choose one with "
            "--config.data.format or --format"
        )
    ((name, files),) = found.items()
    return name, _READERS[name], files


def _clean_all(
    paired: dict[ImageFile, list[Annotation]], problems: Problems
) -> dict[ImageFile, Labelled]:
    labelled = {}
    for image, annotations in paired.items():
        with problems.noting("image", image):
            header, first = read_header(image), annotations[0]
            with problems.noting("label", first.origin):
                marks = clean(first, header, problems)
                if marks or not first.marks:  # an image with only a point is not defect-free
                    labelled[image] = header.shape, marks, annotations
    return labelled


def _samples(
    listing: Listing, labelled: dict[ImageFile, Labelled], classes: list[str], ignoring: bool
) -> dict[Sample, list[Annotation]]:
    relatives = [p.name if isinstance(p, Embedded) else listing.relative(p) for p in labelled]
    spellings = (
        [image.stem for image in labelled],
        [without_suffix(relative) for relative in relatives],
        relatives,
        [f"{relative}#{number}" for number, relative in enumerate(relatives)],
    )
    counts = [Counter(spelling) for spelling in spellings]
    numbers, samples = {name: number for number, name in enumerate(classes)}, {}
    for row, (image, (shape, marks, annotations)) in enumerate(labelled.items()):
        name = next(s[row] for s, count in zip(spellings, counts, strict=True) if count[s[row]] < 2)
        boxes = [mark for mark in marks if not mark.crowd]
        sample = Sample(
            name,
            image,
            shape,
            np.array([mark.box for mark in boxes], float).reshape(-1, 4),
            np.array([numbers[mark.label] for mark in boxes], int),
            tuple(i for i, mark in enumerate(boxes) if mark.difficult and ignoring),
            tuple((numbers[m.label], m.box) for m in marks if m.crowd and m.label in numbers),
            annotations[0].origin,
            relatives[row],
            annotations[0].image_id,
            annotations[0].categories,
        )
        samples[sample] = annotations
    return dict(sorted(samples.items(), key=lambda item: item[0].name))


def _note_classes(
    format: str,
    listing: Listing,
    annotations: list[Annotation],
    classes: list[str],
    problems: Problems,
) -> None:
    tables = {id(each.categories): each.categories or {} for each in annotations}.values()
    if unused := sorted({name for table in tables for name in table.values()} - set(classes)):
        names = ", ".join(unused[:10]) + ", ..." * (len(unused) > 10)
        problems.warn("unused_class", listing.root, f"declares classes with no boxes: {names}")
    if format == "yolo" and annotations and not any(tables):
        message = "has no data.yaml, classes.txt or obj.names, so classes are named by their ids"
        problems.warn("unnamed_classes", listing.root, message)
