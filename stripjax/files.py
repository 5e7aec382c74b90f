"""Finding, reading and writing files."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from stripjax.errors import InputError


def find_files(
    folder: Path, suffixes: Collection[str], skip: Callable[[Path], bool] = lambda folder: False
) -> list[Path]:
    """Files under `folder` with one of the lower-case suffixes, sorted, without hidden ones."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link back to a folder already read
            folders.clear()
            continue
        seen.add(real)
        here, shown = Path(parent), [f for f in folders if f[0] != "." and f != "__MACOSX"]
        folders[:] = sorted(name for name in shown if not skip(here / name))
        names = [n for n in names if n[0] != "." and os.path.splitext(n)[1].lower() in suffixes]
        found += [here / name for name in names]
    found.sort(key=lambda path: str(path).split(os.sep))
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


def check_destination(out: Path, source: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out}: is a folder; give --out a file's name")
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"{out}: is the file being read; give --out another name")
    out.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Replaces `path` in one move, so that an interruption leaves the old file or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # which, on a full disk, names no file
        if error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
