"""From a checked dataset to training, validation and test images that do not leak."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stripjax.data.checks import Checked
from stripjax.data.dataset import Dataset, Sample, Splits
from stripjax.data.dealing import deal
from stripjax.data.listing import ROLES
from stripjax.data.problems import Problems
from stripjax.data.related import RELATIONS, families
from stripjax.data.splits import NEW, SPLITS
from stripjax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Division:
    splits: Splits
    leaked: list[Sample]  # left out of training
    problems: Problems  # warnings


def by_role(dataset: Dataset, problems: Problems) -> Splits:
    """The dataset's own splits as `train`, `val` and `test`, of which any may be missing."""
    members: dict[str, set[Sample]] = {role: set() for role in (*SPLITS, "trainval")}
    for name, samples in dataset.splits.items():
        members[ROLES[name]].update(samples)
    train, val, test, trainval = members.values()
    train |= trainval - val
    for name, held_out, other in (("val", val, train), ("test", test, train), ("test", test, val)):
        if held_out and held_out == other:
            message = f"its {name} split only repeats another, so it is not used"
            problems.warn("split", dataset.folder, message)
            held_out.clear()
    val -= test
    rest = [s for s in dataset.samples if not (s in train or s in val or s in test)]
    if not train:
        train.update(rest)
    elif rest:
        more = f", as are {len(rest) - 1} more" * (len(rest) > 1)
        problems.warn("unlisted", rest[0].path, f"is in no split, so it is left out{more}")
    roles = {role: [s for s in dataset.samples if s in members[role]] for role in SPLITS}
    return {role: samples for role, samples in roles.items() if samples}


def without_leaks(checked: Checked, given: Splits, problems: Problems) -> Division:
    """Takes from `train` every relative of a held-out image, and notes those of `test` in `val`."""
    members = {role: set(given.get(role, [])) for role in SPLITS}
    direct: dict[Sample, dict[Sample, str]] = {}
    for one, other, kind in checked.links:
        direct.setdefault(one, {}).setdefault(other, RELATIONS[kind])
        direct.setdefault(other, {}).setdefault(one, RELATIONS[kind])

    def describe(sample: Sample, relatives: dict[Sample, None], role: str) -> str:
        if sample in relatives:
            return f"is also in the {role} split"
        links = direct[sample]
        other = next((other for other in links if other in relatives), next(iter(relatives)))
        return f"is {links.get(other, 'related to')} {other.name} in the {role} split"

    leaked = {}
    for family in families(checked.dataset.samples, checked.links):
        train, val, test = ({s: None for s in family if s in members[role]} for role in SPLITS)
        for sample in train if val or test else []:
            leaked[sample] = describe(sample, test or val, "test" if test else "val")
            problems.warn("leak", sample.path, f"{leaked[sample]}; left out of training")
        for sample in val if test else []:
            problems.warn("held_out_leak", sample.path, describe(sample, test, "test"))
    kept = [sample for sample in given.get("train", []) if sample not in leaked]
    return Division(given | {"train": kept}, list(leaked), problems)


def divide(checked: Checked, section: Any) -> Division:
    """Keeps the splits that are given, and cuts those that are missing from the training images."""
    dataset, problems = checked.dataset, Problems()
    given = by_role(dataset, problems)
    listed = section.splits not in ("", NEW)
    for role in [role for role, part in given.items() if not _has_boxes(part)]:
        if listed:
            raise InputError(f"{Path(section.splits, role)}.txt: the {role} split has no boxes")
        if role != "train":
            problems.warn("split", dataset.folder, f"its {role} split has no boxes; left out")
            del given[role]
    if "train" not in given:  # such as a folder that happens to be called test
        given = {"train": list(dataset.samples)}
    division = without_leaks(checked, given, problems)
    splits = division.splits
    if not _has_boxes(splits["train"]):
        raise InputError(
            f"{dataset.folder}: its split leaves no boxes to train on, with {len(division.leaked)} "
            f"leaked image(s) left out; --config.data.splits={NEW} divides it anew"
        )
    fractions = {"val": section.val_fraction, "test": section.test_fraction}
    if missing := {role: share for role, share in fractions.items() if role not in splits}:
        if len(splits) > 1:
            message = f"has no {min(missing)} split, so one is cut from its training images"
            problems.warn("made_split", dataset.folder, message)
        splits |= _cut(checked, splits["train"], missing, section.split_seed)
    note_absent_classes(dataset, splits, problems)
    return dataclasses.replace(division, splits={role: splits[role] for role in SPLITS})


def folds(checked: Checked, section: Any, count: int) -> list[Splits]:
    """Each image is tested in one fold. Validation takes its usual share, from the others."""
    samples, seed = list(checked.dataset.samples), section.split_seed
    tests = _deal(checked, samples, {f"fold{i + 1}": 1 / count for i in range(count)}, seed)
    share, result = section.val_fraction * count / (count - 1), []
    for test in tests.values():
        rest = sorted(set(samples) - set(test), key=lambda sample: sample.name)
        result.append(_cut(checked, rest, {"val": share}, seed) | {"test": test})
    return result


def _cut(checked: Checked, samples: list[Sample], shares: Mapping[str, float], seed: int) -> Splits:
    left = 1 - shares.get("val", 0) - shares.get("test", 0)
    if left < 1e-9:
        raise InputError("the validation and test fractions leave nothing to train on")
    return _deal(checked, samples, {"train": left, **shares}, seed)


def _deal(
    checked: Checked, samples: list[Sample], shares: Mapping[str, float], seed: int
) -> Splits:
    related = families(samples, checked.links)
    if (count := sum(map(_has_boxes, related))) < len(shares):
        raise InputError(
            f"{checked.dataset.folder}: {count} distinct image(s) or group(s) with boxes cannot "
            f"fill {len(shares)} splits"
        )
    return deal(related, shares, seed)


def _has_boxes(samples: list[Sample]) -> bool:
    return any(sample.scorable for sample in samples)


def note_absent_classes(dataset: Dataset, splits: Splits, problems: Problems) -> None:
    for role, samples in splits.items() if len(splits) > 1 else []:
        counts = dataset.count_boxes(samples)
        if absent := [name for name, n in zip(dataset.classes, counts, strict=True) if not n]:
            message = f"the {role} split has no boxes of {', '.join(absent)}"
            problems.warn("absent_class", dataset.folder, message)
