"""Pascal VOC XML: one file an image, paired with it by file stem anywhere under one folder."""

import math
from collections.abc import Collection
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from stripjax import boxes as geometry
from stripjax.console import say
from stripjax.data.dataset import Dataset, Sample
from stripjax.data.images import IMAGE_SUFFIXES, read_shape
from stripjax.errors import InputError
from stripjax.files import find_files

Object = tuple[str, tuple[float, ...]]  # class name and box


def read_voc(folder: Path) -> Dataset:
    """Reads every annotation under `folder`. Images that have none are left out, with a notice."""
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}")
    annotations, images = _by_stem(folder, [".xml"]), _by_stem(folder, IMAGE_SUFFIXES)
    if not annotations:
        raise InputError(f"{folder}: holds no Pascal VOC annotations (.xml files)")
    parsed = {}
    for name, paths in sorted(annotations.items()):
        if name not in images:
            raise InputError(f"{paths[0]}: no image named {name} under {folder}")
        for clash in (paths, images[name]):
            if len(clash) > 1:
                raise InputError(f"{clash[0]}: same name as {clash[1]}; names must be unique")
        shape = read_shape(images[name][0])
        parsed[name] = shape, _read_objects(paths[0], shape)
    if unlabelled := sorted(images.keys() - annotations.keys()):
        say(f"Left out {len(unlabelled)} image(s) with no XML, such as {images[unlabelled[0]][0]}")

    classes = tuple(sorted({label for _, objects in parsed.values() for label, _ in objects}))
    samples = tuple(
        Sample(
            name,
            images[name][0],
            shape,
            np.array([box for _, box in objects], float).reshape(-1, 4),
            np.array([classes.index(label) for label, _ in objects], int),
        )
        for name, (shape, objects) in parsed.items()
    )
    return Dataset(folder, classes, samples)


def _by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in find_files(folder, suffixes):
        groups.setdefault(path.stem, []).append(path)
    return groups


def _read_objects(path: Path, shape: tuple[int, int]) -> list[Object]:
    """One file's objects, clipped to the image, with exact repeats removed."""
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: cannot read the XML: {error}") from error
    if root is None or root.tag != "annotation":
        raise InputError(f"{path}: not Pascal VOC XML, whose root element is <annotation>")
    height, width = shape
    if all(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")):
        stated = _number(path, root, "size/width"), _number(path, root, "size/height")
        if all(stated) and stated != (width, height):  # some tools write a size of 0
            raise InputError(
                f"{path}: labels an image of {stated[0]:g}x{stated[1]:g}, "
                f"but the image is {width}x{height}"
            )
    objects = []
    for number, element in enumerate(root.findall("object"), 1):
        label = element.findtext("name", "").strip()
        if not label:
            raise InputError(f"{path}: object {number} has no <name>")
        corners = [_number(path, element, f"bndbox/{k}") for k in ("xmin", "ymin", "xmax", "ymax")]
        ordered = np.sort(np.reshape(corners, (2, 2)), axis=0).ravel()
        box = geometry.clip(ordered, (0, 0, width, height))
        if geometry.area(box) <= 0:
            raise InputError(f"{path}: object {number} has no area inside the image: {corners}")
        objects.append((label, tuple(box)))
    return list(dict.fromkeys(objects))


def _number(path: Path, parent: Element, tag: str) -> float:
    text = parent.findtext(tag)
    if text is None:
        raise InputError(f"{path}: an <{parent.tag}> has no <{tag}>")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{path}: <{tag}> is {text!r}, not a number")
    return value
