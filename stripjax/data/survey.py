"""Decoding every image once, to learn what it holds. Large sets' results are cached."""

import functools
import hashlib
import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from platformdirs import user_cache_path
from threadpoolctl import threadpool_limits

from stripjax import __version__, console
from stripjax.data.dataset import Sample
from stripjax.data.images import Embedded, ImageFile, Window, decode, decoders
from stripjax.errors import InputError
from stripjax.files import write_whole

SIDE = 32  # of a thumbnail
CACHED_FROM = 10**9  # pixels, which take seconds to decode
_HEADROOM = 1 / 8  # of the values seen, on each side of the window, for frames to come
_TASK = 10**6  # pixels for a thread at a time; smaller tasks cost more to hand out
_BAND = 256  # rows that are made floats at once
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Contents(NamedTuple):
    error: str = ""  # why the image cannot be decoded
    grey: bool = True  # true also of a grey picture saved as RGB
    digest: str = ""  # equal for equal pixels
    thumbnail: bytes = b""  # SIDE x SIDE in float16: grey levels of 255, less their mean
    extremes: Sequence[float] = ()  # its lowest and highest value, if it has more than 8 bits


def look(path: ImageFile) -> Contents:
    try:
        image = decode(path)
    except InputError as error:
        return Contents(str(error))
    planes = np.ascontiguousarray(image.transpose(2, 0, 1))
    grey = bool((planes[1:] == planes[:1]).all())
    digest = hashlib.sha256((planes[0] if grey else image).data).hexdigest()
    small = _shrunk(planes[0]) if grey else np.tensordot(_LUMA, [*map(_shrunk, planes)], 1)
    extremes = [] if image.dtype == np.uint8 else [float(image.min()), float(image.max())]
    gain = 255 / (np.ptp(extremes) or 1) if extremes else 1
    thumbnail = ((small - small.mean()) * gain).astype(np.float16).tobytes()
    return Contents("", grey, digest, thumbnail, extremes)


def _shrunk(plane: np.ndarray) -> np.ndarray:
    """Unrounded, since a large frame's grain comes to a fraction of a grey level."""
    down, across = map(_tent, plane.shape)
    bands = [plane[top : top + _BAND] for top in range(0, len(plane), _BAND)]
    return down.T @ np.concatenate([band.astype("f4") @ across for band in bands])


@functools.lru_cache(maxsize=64)
def _tent(length: int) -> np.ndarray:
    """(length, SIDE) weights that are the same for a flipped image."""
    spacing = length / SIDE
    distances = np.subtract.outer(np.arange(length) + 0.5, (np.arange(SIDE) + 0.5) * spacing)
    weights = np.maximum(1 - abs(distances) / max(spacing, 1), 0)
    return (weights / weights.sum(0, keepdims=True)).astype(np.float32)


def survey(samples: Sequence[Sample], title: str) -> list[Contents]:
    """`title` names the cache. That holds nothing about labels, which are always read anew."""
    pixels = [sample.shape[0] * sample.shape[1] for sample in samples]
    paths = [sample.path for sample in samples]
    name = hashlib.sha256(os.fsencode(title))
    cache = user_cache_path("stripjax") / "surveys" / name.hexdigest()[:32]
    large, known = sum(pixels) >= CACHED_FROM, {}
    keys = [_key(path) for path in paths] if large else list(map(str, range(len(paths))))
    if large:
        with suppress(OSError, msgspec.DecodeError):
            known = msgspec.msgpack.decode(cache.read_bytes(), type=dict[str, Contents])
    new = {key: path for key, path in zip(keys, paths, strict=True) if key not in known}
    # BLAS's own threads would only spin on the cores that decode.
    with threadpool_limits(1), decoders(most := max(pixels, default=1)) as pool:
        tasks = itertools.batched(new.values(), 1 + _TASK // most)
        looks = itertools.chain.from_iterable(pool.map(lambda task: [*map(look, task)], tasks))
        known |= zip(new, console.counting(looks, len(new), "Checking images"), strict=True)
    if large and new:
        with suppress(OSError):
            cache.parent.mkdir(parents=True, exist_ok=True)
            sound = {key: known[key] for key in keys if not known[key].error}
            write_whole(cache, msgspec.msgpack.encode(sound))
    return [known[key] for key in keys]


def _key(path: ImageFile) -> str:
    """Changes with the file. No tool can set back its ctime."""
    file, inside = (path.container, path.name) if isinstance(path, Embedded) else (path, "")
    stat = file.stat()
    facts = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return f"{__version__} {os.path.abspath(file)} {inside} {facts}"


def window_for(contents: Sequence[Contents]) -> Window | None:
    """One window that clips no image, and stays within the bits that the camera uses."""
    values = [value for each in contents for value in each.extremes]
    if not values:
        return None
    low, high = min(values), max(values)
    room = _HEADROOM * (high - low) or 1.0
    if low < 0 or any(value % 1 for value in values) or high <= 1:
        return low - room, high + room
    return max(0, round(low - room)), min(2 ** int(high).bit_length() - 1, round(high + room))
