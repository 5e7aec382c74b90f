"""A study's runs. Each is named by all that decides its result, so studies share what they can."""

import copy
import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from stripjax import config as configs
from stripjax.data.checks import check
from stripjax.data.division import folds
from stripjax.data.prepare import TrainingData, prepare
from stripjax.data.splits import NEW, as_text, write_splits
from stripjax.errors import InputError
from stripjax.studies.study import Budget, Row, Settings, Study
from stripjax.training.adapt import adapted
from stripjax.training.pretrained import locate
from stripjax.training.workdir import FREE_KEYS, RESULTS


@dataclasses.dataclass(frozen=True)
class Run:
    row: Row
    split: int
    seed: int
    config: ConfigDict
    data: TrainingData
    workdir: Path

    @property
    def finished(self) -> bool:
        return (self.workdir / RESULTS).exists()

    @property
    def classes(self) -> int:
        return len(self.data.dataset.classes)

    def __str__(self) -> str:
        return f"{self.row.name}, split {self.split}, seed {self.seed}"


def digest(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


def configured(name: str, *layers: Settings) -> ConfigDict:
    """A config with each layer of settings in turn, checked as on the command line."""
    config = configs.load_config(name)
    for layer in layers:
        for key, value in layer.items():
            configs.override(config, key, str(value))
    configs.check(config)
    return config


def plan(study: Study, budget: Budget, out: Path) -> list[Run]:
    """In an order that finishes every row of one repeat before the next repeat."""
    given = {}
    for row in study.rows:  # all of them first, so that a mistake shows before any data is read
        try:
            layers = study.settings, budget.settings, row.settings
            given[row.name] = configured(row.config or study.config, *layers)
        except InputError as error:
            raise InputError(f"row {row.name!r}: {error}") from error
    runs, divider = [], _Divider(budget, out)
    for row in study.rows:
        identities: dict[str, str] = {}
        for split, (section, data) in enumerate(divider.divide(given[row.name].data)):
            config = copy.deepcopy(given[row.name])
            config.data.update(section)
            config = adapted(config, data.splits["train"], data.grey)[0]
            shape = digest(config.model.to_dict(), config.image_size)
            if shape not in identities:
                identities[shape] = row.trainer.identity(config, len(data.dataset.classes))
            facts = digest(_deciding(config), data.fingerprints, identities[shape])
            for seed in range(config.seed, config.seed + budget.seeds):
                seeded = copy.deepcopy(config)
                seeded.seed = seed
                name = "-".join(filter(None, [row.trainer.label, facts, f"seed{seed}"]))
                runs.append(Run(row, split, seed, seeded, data, out / "runs" / name))
    return sorted(runs, key=lambda run: (run.seed - given[run.row.name].seed, run.split))


def costed(study: Study, run: Run) -> tuple[ConfigDict, str]:
    """The config at which a row's cost is measured, and a digest that equal costs share."""
    config = copy.deepcopy(run.config)
    config.image_size = study.cost_size or config.image_size
    config.inference.border = 0
    sections = config.model.to_dict(), config.inference.to_dict()
    identity = run.row.trainer.cost_identity(config, run.classes)
    return config, digest(sections, config.image_size, config.precision, run.classes, identity)


def _deciding(config: ConfigDict) -> dict[str, Any]:
    """The settings that bear on a result. Defaults are left out, so that a new key changes none."""
    defaults = configs.flatten(configs.load_config("base").to_dict())
    settings = {
        key: value
        for key, value in configs.flatten(config.to_dict()).items()
        if key not in (*FREE_KEYS, "seed") and value != defaults[key]
    }
    if config.init_from:
        if not (path := locate(config.init_from)).is_file():
            raise InputError(f"{path}: no such model, for init_from")
        settings["weights"] = hashlib.sha256(path.read_bytes()).hexdigest()
    return settings


class _Divider:
    """Makes a budget's splits, once for all the rows that have the same data."""

    def __init__(self, budget: Budget, out: Path) -> None:
        self._budget, self._out = budget, out
        self._made: dict[str, list[tuple[Mapping[str, Any], TrainingData]]] = {}

    def divide(self, section: ConfigDict) -> list[tuple[Mapping[str, Any], TrainingData]]:
        """For each split, the changes to a config's `data` section, and what they give."""
        if (key := digest(section.to_dict())) not in self._made:
            self._made[key] = [
                (changes, self._prepare(section, changes)) for changes in self._changes(section)
            ]
        return self._made[key]

    def _prepare(self, section: ConfigDict, changes: Mapping[str, Any]) -> TrainingData:
        return prepare(ConfigDict({**section, **changes}), self._out)

    def _changes(self, section: ConfigDict) -> Iterator[dict[str, Any]]:
        count = self._budget.splits
        if count == 1:
            yield {}
        elif section.splits not in ("", NEW):
            raise InputError(
                f"data.splits: gives one split, but this budget draws {count}; "
                "leave it out, or pass --splits 1 with --seeds N"
            )
        elif self._budget.folds:
            pooled = self._prepare(section, {"splits": NEW}).dataset
            for fold in folds(check(pooled, section), section, count):
                folder = self._out / "folds" / digest(*map(as_text, fold.values()))
                write_splits(folder, fold)
                yield {"splits": str(folder)}
        else:
            for split in range(count):
                yield {"splits": NEW, "split_seed": section.split_seed + split}
