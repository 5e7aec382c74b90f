"""Finding, reading and writing files."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from stripjax.errors import InputError


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Files under `folder` with one of the lower-case suffixes, sorted, without hidden ones."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link back to a folder already read
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__MACOSX")
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    found = sorted(path for path in found if path.suffix.lower() in suffixes)
    for path in found:
        try:
            str(path).encode()
        except UnicodeEncodeError as error:
            raise InputError(f"{str(path)!a}: the name is not UTF-8; rename it") from error
    return found


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error


def write_whole(path: Path, content: bytes | str) -> None:
    """Replaces `path` in one move, so that an interruption leaves the old file or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # which, on a full disk, names no file
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
