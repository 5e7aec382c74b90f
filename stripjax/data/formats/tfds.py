"""A prepared TensorFlow Datasets detection set. Its images stay in the shards, read by offset."""

import importlib
import logging
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stripjax.data.formats.annotation import Annotation, Mark, Reader, require_few
from stripjax.data.images import Embedded
from stripjax.data.listing import Listing, split_named_by
from stripjax.errors import InputError

SCHEME = "tfds://"
EXACT_BOX = "pixel_box"  # in our own shards, beside the rounded `bbox`
_INFO = "dataset_info.json"
_FILE_NAMES = ("image/filename", "image/file_name", "file_name", "filename")
_Y_FROM_BOTTOM = ("kitti",)


def library() -> Any:
    """TFDS, which takes seconds to import."""
    importlib.import_module("stripjax.data.host_tensorflow")
    import tensorflow_datasets

    if not sys.stderr.isatty():
        tensorflow_datasets.disable_progress_bar()
    return tensorflow_datasets


@contextmanager
def quietly() -> Iterator[None]:
    """Keeps TFDS off standard output, and from warning that a set it is about to make is absent."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        logger.setLevel(level)


def locate(address: str) -> Path:
    """The folder of `tfds://NAME`. TFDS downloads and prepares it the first time."""
    try:
        tfds = library()
        with quietly():
            builder = tfds.builder(address.removeprefix(SCHEME))
            _layout(address, builder.info.features)  # before gigabytes are fetched
            if not builder.is_prepared():
                builder.download_and_prepare()
    except InputError:
        raise
    except Exception as error:  # TFDS's own kinds, and those of whatever a builder calls
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 160)
        raise InputError(
            f"{address}: TFDS cannot provide it ({cause}); TFDS_DATA_DIR says where prepared "
            "sets are kept"
        ) from error
    return Path(builder.data_dir)


def find(listing: Listing) -> list[Path]:
    files = [path for path in listing.files(".json") if path.name == _INFO]
    return [path for path in files if path.with_name("features.json").exists()]


def reader(listing: Listing) -> Reader:
    if len(sets := find(listing)) > 1:
        choices = ", ".join(str(path.parent) for path in sets)
        raise InputError(f"{listing.root}: holds several TFDS sets; give one of {choices}")
    return _read


class _Layout(NamedTuple):
    """Where an example keeps what."""

    objects: str  # the prefix of the boxes' keys
    box: str
    label: str | None
    names: list[str]


def _layout(origin: object, features: Any) -> _Layout:
    kinds = library().features

    def keys(group: Any, kind: type, preferred: str) -> list[str]:
        found = [k for k, v in group.items() if isinstance(getattr(v, "feature", v), kind)]
        return sorted(found, key=lambda key: key != preferred)

    groups = {f"{key}/": features[key] for key in keys(features, kinds.FeaturesDict, "objects")}
    for prefix, group in (groups | {"": features}).items():
        boxes = keys(group, kinds.BBoxFeature, "bbox")
        if boxes and keys(features, kinds.Image, "image")[:1] == ["image"]:
            for where, holder in ((prefix, group), ("", features)):
                for label in keys(holder, kinds.ClassLabel, "label"):
                    return _Layout(prefix, prefix + boxes[0], where + label, holder[label].names)
            return _Layout(prefix, prefix + boxes[0], None, [prefix.rstrip("/") or boxes[0]])
    raise InputError(f"{origin}: not a detection set, which has an image and bounding boxes")


def _read(path: Path) -> list[Annotation]:
    try:
        info = library().builder_from_directory(path.parent).info
    except Exception as error:
        raise InputError(f"{path}: TFDS cannot read it: {error}") from error
    layout, annotations = _layout(path, info.features), []
    categories = dict(enumerate(layout.names))
    for split, stored in info.splits.items():
        part: list[Annotation] = []
        for shard, count in zip(map(Path, stored.filepaths), stored.shard_lengths, strict=True):
            fetchers = list(_records(shard))
            if len(fetchers) != count:
                raise InputError(f"{shard}: has {len(fetchers)} of its {count} examples")
            for fetch in fetchers:
                example = _example(shard, fetch)
                names = [example[key].bytes_list.value[0] for key in _FILE_NAMES if key in example]
                name = names[0].decode() if names else f"{split}_{len(part):07}.jpg"
                marks = _marks(shard, example, layout, info.name in _Y_FROM_BOTTOM)
                part.append(
                    Annotation(
                        shard,
                        marks,
                        fractions=layout.objects + EXACT_BOX not in example,
                        as_stored=True,
                        split=split_named_by(split),
                        embedded=Embedded(shard, name, partial(_picture, shard, fetch)),
                        image_id=next(iter(_integers(example, "image/id")), None),
                        categories=categories,
                    )
                )
        if any(annotation.marks for annotation in part):  # or else its labels are withheld
            annotations += part
    return annotations


def _integers(example: Any, key: str | None) -> list[int]:
    return list(example[key].int64_list.value) if key and key in example else []


def _marks(shard: Path, example: Any, layout: _Layout, upside_down: bool) -> list[Mark]:
    if (exact := layout.objects + EXACT_BOX) in example:
        boxes = np.frombuffer(b"".join(example[exact].bytes_list.value), "<f8").reshape(-1, 4)
    else:  # ymin, xmin, ymax, xmax
        boxes = np.reshape(example[layout.box].float_list.value, (-1, 4))[:, [1, 0, 3, 2]]
    require_few(shard, boxes)
    if upside_down:
        boxes[:, 1::2] = 1 - boxes[:, 1::2]
    keys = [layout.label] + [
        layout.objects + k for k in ("is_difficult", "is_crowd", "is_group_of")
    ]
    # One label for a whole image is repeated, and a missing key gives zeros.
    columns = [np.resize(_integers(example, key) or 0, len(boxes)).tolist() for key in keys]
    if unknown := set(columns[0]) - set(range(len(layout.names))):
        raise InputError(f"{shard}: has class id {min(unknown)}, out of range")
    return [
        Mark(layout.names[label], tuple(box), bool(difficult), bool(crowd or group))
        for box, label, difficult, crowd, group in zip(boxes.tolist(), *columns, strict=True)
    ]


def _records(shard: Path) -> Iterator[Callable[[], bytes]]:
    """A function for each record that reads it. TFDS itself reads TFRecords only in order."""
    try:
        if ".array_record" in shard.name:
            from array_record.python.array_record_data_source import ArrayRecordDataSource

            source = ArrayRecordDataSource([str(shard)])
            yield from (partial(source.__getitem__, index) for index in range(len(source)))
        elif ".tfrecord" in shard.name:
            # Each record is its length in 8 bytes, a checksum in 4, the data and another checksum.
            with shard.open("rb", buffering=0) as file:
                start, end = 12, shard.stat().st_size
                while start + (length := int.from_bytes(file.read(8), "little")) + 4 <= end:
                    yield partial(_span, shard, start, length)
                    start = file.seek(start + length + 4) + 12
        else:
            raise InputError(f"{shard}: only tfrecord and array_record shards are read")
    except (OSError, RuntimeError) as error:
        raise InputError(f"{shard}: cannot read the shard: {error}") from error


def _span(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


def _example(shard: Path, fetch: Callable[[], bytes]) -> Any:
    from google.protobuf.message import DecodeError
    from tensorflow.core.example.example_pb2 import Example

    try:
        return Example.FromString(fetch()).features.feature
    except DecodeError as error:
        raise InputError(f"{shard}: has a damaged example") from error


def _picture(shard: Path, fetch: Callable[[], bytes]) -> bytes:
    return b"".join(_example(shard, fetch)["image"].bytes_list.value)
