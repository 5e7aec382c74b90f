"""Running a model over files, and saving what it finds."""

import codecs
import itertools
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stripjax.data.dataset import Dataset
from stripjax.data.images import Window, decoders, read_image
from stripjax.errors import InputError
from stripjax.files import replacing
from stripjax.inference import OUTPUTS
from stripjax.inference.detections import Detections
from stripjax.inference.detector import Detector
from stripjax.inference.drawing import draw_detections
from stripjax.inference.inputs import PICTURE_ENDING, expanded
from stripjax.inference.outputs import Coco, CocoIds, Csv, Json, Record, Table

# Smaller images are enlarged, so that captions do not hide them. JPEG holds none that is longer.
_PICTURE_SIDES = (400, 65_500)
_PICTURES_AT_ONCE = 8


def list_images(inputs: Sequence[Path]) -> list[Path]:
    paths = list(expanded(inputs))
    if not any(path.exists() for path in paths):
        raise InputError(f"{paths[0]}: no such file or folder")
    return paths


def predict_files(
    detector: Detector,
    paths: Sequence[Path],
    threshold: float | None = None,
    out: Path | None = None,
    kinds: Collection[str] = OUTPUTS,
    ids_from: Dataset | None = None,
) -> Iterator[Record]:
    """Each image's record. With `out`, they are also saved in those `kinds` of file."""
    outcomes = zip(paths, detector.attempt(paths, threshold), strict=True)
    if out is None:
        return itertools.starmap(_record, outcomes)
    ids = CocoIds(paths, detector.classes, ids_from)
    out.mkdir(parents=True, exist_ok=True)
    names = _Names(out, paths)
    if "pictures" in kinds:
        records = _pictured(outcomes, names, detector.description.preprocessing.window)
    else:
        records = itertools.starmap(_record, outcomes)
    return _saved(records, names, kinds, ids)


def _record(path: Path, outcome: Detections | InputError) -> Record:
    if isinstance(outcome, InputError):
        return {"path": str(path), "error": str(outcome)}
    return {"path": str(path), "detections": outcome.to_json()}


class _Names:
    """Gives out paths in a folder that are neither inputs nor each other, whatever their case."""

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        self._folder, self._numbers = folder, dict[str, int]()
        self._taken = {os.path.realpath(path).casefold() for path in inputs}

    def next(self, stem: str, ending: str) -> Path:
        # Cut short, since a file's name has at most 255 bytes.
        stem = os.fsencode(stem)[:200].decode(errors="ignore")
        while True:
            number = self._numbers[stem + ending] = self._numbers.get(stem + ending, 0) + 1
            path = self._folder / (stem + f"-{number}" * (number > 1) + ending)
            if (key := os.path.realpath(path).casefold()) not in self._taken:
                self._taken.add(key)
                return path


def _pictured(
    outcomes: Iterable[tuple[Path, Detections | InputError]], names: _Names, window: Window | None
) -> Iterator[Record]:
    def draw(path: Path, found: Detections | InputError, picture: Path) -> Record:
        if isinstance(found, InputError):
            return _record(path, found)
        try:
            image = read_image(path, window)
        except InputError as error:  # it has gone since it was searched
            return _record(path, error)
        side = min(max(_PICTURE_SIDES[0], *image.shape), _PICTURE_SIDES[1])
        with replacing(picture) as file:
            draw_detections(image, found, side).save(file, "JPEG", quality=92, subsampling=0)
        return _record(path, found) | {"picture": str(picture)}

    drawing: deque[Future[Record]] = deque()
    with decoders() as pool:
        for path, found in outcomes:
            drawing.append(pool.submit(draw, path, found, names.next(path.stem, PICTURE_ENDING)))
            if len(drawing) > _PICTURES_AT_ONCE:
                yield drawing.popleft().result()
        yield from (each.result() for each in drawing)


def _saved(
    records: Iterable[Record], names: _Names, kinds: Collection[str], ids: CocoIds
) -> Iterator[Record]:
    makers: dict[str, tuple[str, Any]] = {
        "json": (".json", Json),
        "coco": (".coco.json", lambda file: Coco(file, ids)),
        "csv": (".csv", Csv),
    }
    with ExitStack() as stack:
        tables: list[Table] = []
        for ending, make in (makers[kind] for kind in makers if kind in kinds):
            file = stack.enter_context(replacing(names.next("predictions", ending)))
            tables.append(make(codecs.getwriter("utf-8")(file, "backslashreplace")))
        for record in records:
            for table in tables:
                table.add(record)
            yield record
        for table in tables:
            table.finish()
