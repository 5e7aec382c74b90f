"""The files that describe YOLO's labels: data.yaml, Darknet's obj.data and lists of classes."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from stripjax.data.listing import ROLES, Listing, head, read_text, split_named_by
from stripjax.errors import InputError

PROJECT_SUFFIXES = (".yaml", ".yml", ".data")
NAME_LISTS = ("classes.txt", "labels.txt", "names.txt", "predefined_classes.txt")
_MEGABYTES = 1


class Project(NamedTuple):
    path: Path
    names: dict[int, str]
    places: list[tuple[str, Path]]  # each split's folders of images, or lists of them
    keypoints: bool  # rows go on after the box


def read_projects(listing: Listing) -> list[Project]:
    def is_project(path: Path) -> bool:
        return bool(re.search(rb"""(?m)(^(\xef\xbb\xbf)?|["'])names["']?\s*[:=]""", head(path)))

    return [read_project(path) for path in listing.files(*PROJECT_SUFFIXES) if is_project(path)]


def read_project(path: Path) -> Project:
    text = read_text(path, _MEGABYTES)
    if path.suffix.lower() == ".data":
        fields: Any = dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*?)\s*$", text))
    else:
        try:
            # This loader makes only strings, lists and dicts: it runs nothing, and "no" stays "no".
            fields = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{path}: cannot read the YAML: {cause}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path}: not a dataset's description, which has names, train and val")
    base = fields["path"] if isinstance(fields.get("path"), str) else ""
    places = []
    for key in ROLES:
        entries = fields.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if isinstance(entry, str) and (place := _locate(path.parent, base, entry)):
                own = split_named_by(entry) or key  # such as "valid" for the key "val"
                places.append((own if ROLES[own] == ROLES[key] else key, place))
    return Project(path, _names(path, fields), places, "kpt_shape" in fields)


def _names(path: Path, fields: dict[str, Any]) -> dict[int, str]:
    given = fields.get("names", "")
    if isinstance(given, str):
        file = _locate(path.parent, "", given)
        return _read_names(file) if file and file.is_file() else {}
    pairs = given.items() if isinstance(given, dict) else list(enumerate(given))
    if not all(str(key).isdecimal() and isinstance(name, str) for key, name in pairs):
        raise InputError(f"{path}: names must be a list of names, or ids with their names")
    if isinstance(count := fields.get("nc"), str) and count != str(len(pairs)):
        raise InputError(f"{path}: nc is {count}, but there are {len(pairs)} names")
    return {int(key): name.strip() for key, name in pairs}


def _read_names(path: Path) -> dict[int, str]:
    lines = read_text(path, _MEGABYTES).splitlines()
    return {number: line.strip() for number, line in enumerate(lines) if line.strip()}


def _locate(folder: Path, base: str, entry: str) -> Path | None:
    """Prefers what is inside `folder`: a path to elsewhere is often to where it was copied from."""
    whole = PurePosixPath(base.replace("\\", "/"), entry.replace("\\", "/"))
    parts = [part for part in whole.parts if part not in ("/", "..")]
    for start in range(len(parts) or 1):
        tail = "/".join(parts[start:])
        if os.path.exists(folder / tail) and (split_named_by(tail) or not split_named_by(entry)):
            return folder / tail
    as_written = Path(os.path.abspath(folder / os.path.expanduser(whole)))
    return as_written if os.path.exists(as_written) else None


def home(path: Path) -> Path:
    """The folder that holds the data which the project at `path` describes."""
    places = [place for _, place in read_project(path).places]
    if not places or any(place.is_relative_to(path.parent) for place in places):
        return path.parent
    common = Path(os.path.commonpath([p if p.is_dir() else p.parent for p in places]))
    return next((p.parent for p in (common, common.parent) if p.name == "images"), common)


def class_lists(listing: Listing, projects: list[Project]) -> dict[Path, dict[int, str]]:
    """The names of the class ids, by the file that gives them."""
    lists = {project.path: project.names for project in projects if project.names}
    files = [path for path in listing.files(".txt") if path.name.lower() in NAME_LISTS]
    # A classes.txt is what the labelling tool used. The others may be any project's.
    used = [path for path in files if path.name.lower() == NAME_LISTS[0]]
    others = listing.files(".names", ".labels") or ([] if used else files)
    for path in used + ([] if lists and listing.chosen not in others else others):
        if names := _read_names(path):
            lists[path] = names
    return {listing.chosen: lists[listing.chosen]} if listing.chosen in lists else lists
