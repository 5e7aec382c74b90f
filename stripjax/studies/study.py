"""What a study file declares, and reading one."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from stripjax.errors import InputError
from stripjax.studies.trainer import Trainer

Settings = Mapping[str, Any]  # by dotted config key
Figures = dict[str, dict[str, float]]

SCORES = {
    **{"map50": "mAP50", "map50_95": "mAP50-95"},
    **{"yolov5_map50": "YOLOv5 mAP50", "yolov5_map50_95": "YOLOv5 mAP50-95"},
    **{"precision": "Precision", "recall": "Recall"},
}
COSTS = {"parameters": "Parameters, M", "gflops": "GFLOPs", "images_per_second": "Images/s"}


@dataclasses.dataclass(frozen=True)
class Row:
    """One thing to compare. Its settings win over all others."""

    name: str
    settings: Settings = dataclasses.field(default_factory=dict)
    config: str = ""  # in place of the study's
    against: str = ""  # the row that it is paired with; by default the first; itself for none
    trainer: Trainer = dataclasses.field(default_factory=Trainer)
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Budget:
    """How much of a study to run: each row for each seed, on each split."""

    settings: Settings = dataclasses.field(default_factory=dict)
    seeds: int = 5
    splits: int = 1  # 1 is the config's own; more are drawn at random from all the images
    folds: bool = False  # make the splits test each image once
    rows: Sequence[str] = ()  # only these

    def __post_init__(self) -> None:
        for key, least in (("seeds", 1), ("splits", 1 + self.folds)):
            if type(count := getattr(self, key)) is not int or count < least:
                word = "folds" if key == "splits" and self.folds else key
                raise InputError(f"{word}: must be a count of {least} or more, not {count!r}")


_TINY = {"epochs": 1, "image_size": 64, "batch_size": 8, "data.pipeline": "auto"}
SMOKE = Budget(_TINY | {"data.path": "synthetic://40", "data.splits": ""}, seeds=1)


@dataclasses.dataclass(frozen=True)
class Study:
    title: str
    config: str  # a shipped name or a file
    rows: Sequence[Row]
    settings: Settings = dataclasses.field(default_factory=dict)  # for every row
    # The first is the default. Every study also has "smoke".
    budgets: Mapping[str, Budget] = dataclasses.field(default_factory=lambda: {"full": Budget()})
    scores: Sequence[str] = ("map50", "map50_95")  # the first is plotted
    per_class: str = ""  # a key of each class's scores, such as "ap50", for a further table
    cost_size: int = 0  # the side at which costs are measured; by default each row's own
    paper: Figures = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        names = [row.name for row in self.rows]
        if not names or len(set(names)) < len(names):
            raise InputError(f"rows: needs some, each with its own name, not {names}")
        mentioned = [row.against for row in self.rows if row.against] + [*self.paper]
        for name in mentioned + [name for each in self.budgets.values() for name in each.rows]:
            self.row(name)
        if not self.scores or set(self.scores) - SCORES.keys():
            raise InputError(f"scores: must be among {', '.join(SCORES)}, not {self.scores}")
        if self.per_class not in ("", *(key.replace("map", "ap") for key in SCORES)):
            raise InputError(f"per_class: {self.per_class!r} is not a class's score, such as ap50")

    def row(self, name: str) -> Row:
        rows = {row.name: row for row in self.rows}
        if name not in rows:
            raise InputError(f"{name!r} is not a row; they are {', '.join(map(repr, rows))}")
        return rows[name]

    def baseline(self, row: Row) -> Row | None:
        other = self.row(row.against) if row.against else self.rows[0]
        return None if other is row else other


def figures(columns: str, rows: Mapping[str, Sequence[float]]) -> Figures:
    """A paper's table: per cent, and millions of parameters. `columns` are keys or class names."""
    return {name: dict(zip(columns.split(), values, strict=True)) for name, values in rows.items()}


class StudyFile(NamedTuple):
    """Workers get the text and not the file, so that editing it cannot change a run under way."""

    path: Path
    source: str
    study: Study


def load_study(path: Path, source: str | None = None) -> StudyFile:
    """Runs the file for its `STUDY`. It may import from its own folder, and the current one."""
    if source is None and not path.is_file():
        raise InputError(f"{path}: no such study file")
    sys.path += [f for f in (str(path.resolve().parent), str(Path.cwd())) if f not in sys.path]
    module = sys.modules["__study__"] = ModuleType("__study__")
    module.__file__ = str(path)
    try:
        source = source or decode_source(path.read_bytes())
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{path}: {kind}{error}") from error
    if not isinstance(study := vars(module).get("STUDY"), Study):
        raise InputError(f"{path}: must set STUDY to a stripjax.studies.Study")
    return StudyFile(path, source, study)
