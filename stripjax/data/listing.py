"""The files of a dataset's folder, and which image a name in a label or a list means."""

import difflib
import functools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from stripjax.data.images import IMAGE_SUFFIXES
from stripjax.errors import InputError
from stripjax.files import find_files

_LABEL_SUFFIXES = (".json", ".txt", ".xml")
_OTHER_SUFFIXES = (".data", ".labels", ".names", ".yaml", ".yml")
_PICTURE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img")
_MOST_TO_COMPARE = 50
_ABSOLUTE = re.compile(r"/|\w:")  # such a path is mostly about another computer
ROLES = {
    **dict.fromkeys(["train", "training", "trainset", "训练集"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "valset", "验证集"], "val"),
    **dict.fromkeys(["test", "testing", "testset", "测试集"], "test"),
    "trainval": "trainval",
}


@functools.lru_cache(maxsize=4096)
def split_named_by(path: str) -> str | None:
    """The word of `ROLES` in the innermost part that has one: "val" in "a/instances_val2017"."""
    for part in reversed(re.split(r"[/\\]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).casefold())):
        words = [word for word in re.split(r"[\W\d_]+", part) if word in ROLES]
        roles = {ROLES[word] for word in words}
        if len(roles) == 1:
            return words[0]
        if roles == {"train", "val"}:
            return "trainval"
    return None


def _folded(text: str) -> str:
    """macOS takes accents apart in file names, and Windows ignores case."""
    return unicodedata.normalize("NFC", text).casefold().strip()


@functools.lru_cache(maxsize=4096)
def _words(folder: str) -> tuple[str, ...]:
    """A folder's words from the inside out, with one spelling for each split."""
    words = [word for word in re.split(r"[\W_]+", _folded(folder)) if word]
    return tuple(ROLES.get(split_named_by(word) or "", word) for word in reversed(words))


def _parts(path: str) -> tuple[str, str]:
    folder, _, name = path.replace("\\", "/").rpartition("/")
    return folder, name


def without_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in IMAGE_SUFFIXES + _LABEL_SUFFIXES else name


class Finder:
    """Finds images by name alone, since the paths in labels are so often stale.

    Among images of one name, the words of their folders decide: `train/labels/1` means
    `train/images/1.jpg` and not `val/images/1.jpg`.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._by_stem: dict[str, set[int]] = {}
        self._by_word: dict[str, set[int]] = {}
        for index, path in enumerate(paths):
            folder, name = _parts(path)
            self._by_stem.setdefault(_folded(without_suffix(name)), set()).add(index)
            for word in _words(folder):
                self._by_word.setdefault(word, set()).add(index)
        self._names_recur = len(self._by_stem) < 0.8 * len(paths)

    def find(self, reference: str, near: str = "", hint: str = "") -> list[int]:
        """The positions of the paths that fit best: none, one, or several that fit alike.

        Args:
            reference: a stem, file name or path, with either kind of slash.
            near: the path of the file that holds the reference.
            hint: a file name that settles a tie.
        """
        folder, name = _parts(reference)
        stem = name if _folded(name) in self._by_stem else without_suffix(name)
        found = self._by_stem.get(_folded(stem), set())
        if len(found) < 2:
            return list(found)
        ours, theirs = _words(folder), _words(without_suffix(near))
        words = theirs + ours if _ABSOLUTE.match(folder) else ours + theirs
        for word in words:
            found = found & self._by_word.get(word, found) or found
        if 1 < len(found) <= _MOST_TO_COMPARE:

            def fit(index: int) -> tuple[float | bool, ...]:
                place, file = _parts(self._paths[index])
                likeness = difflib.SequenceMatcher(None, ours, _words(place)).ratio()
                pictures = any(word in _PICTURE_FOLDERS for word in _words(place))
                exact = file == name, without_suffix(file) == stem
                return *exact, likeness, file == _parts(hint)[1], pictures

            fits = {index: fit(index) for index in found}
            best = max(fits.values())
            found = {index for index in found if fits[index] == best}
        return sorted(found)

    def own(self, found: list[int], reference: str, near: str = "") -> list[int]:
        """Where each folder numbers its images anew, drops those that are another folder's."""
        folder = _parts(reference)[0]
        if not self._names_recur or _ABSOLUTE.match(folder):
            return found
        words = _words(folder) if self._by_word.keys() & _words(folder) else _words(near)
        telling = [self._by_word[word] for word in words if word in self._by_word]
        return [index for index in found if all(index in holders for holders in telling)]


class Listing:
    """What is under `root`, less litter, workdirs and VOC's segmentation masks.

    With `chosen`, that file is the dataset, and others of its kind are passed over.
    """

    def __init__(self, root: Path, chosen: Path | None = None) -> None:
        self.root, self.chosen = root, chosen
        self._start = len(str(root / "x")) - 1
        self._files: dict[str, list[Path]] = {}
        self.images: list[Path] = []
        for path in find_files(root, IMAGE_SUFFIXES + _LABEL_SUFFIXES + _OTHER_SUFFIXES, _is_apart):
            suffix = path.suffix.lower()
            if suffix in IMAGE_SUFFIXES:
                self.images.append(path)
            else:
                self._files.setdefault(suffix, []).append(path)
        self.finder = Finder([self.relative(path) for path in self.images])

    def files(self, *suffixes: str) -> list[Path]:
        if self.chosen and self.chosen.suffix.lower() in suffixes:
            return [self.chosen]
        return [path for suffix in suffixes for path in self._files.get(suffix, [])]

    def relative(self, path: Path) -> str:
        return str(path)[self._start :]

    def has_image_for(self, label_file: Path) -> bool:
        return bool(self.finder.find(label_file.stem))


def _is_apart(folder: Path) -> bool:
    masks = folder.name in ("SegmentationClass", "SegmentationObject")
    return masks or os.path.exists(folder / ".stripjax")


def head(path: Path) -> bytes:
    """Enough of a file to tell its format by, with UTF-16's zeros taken out."""
    try:
        with path.open("rb") as file:
            return file.read(2**16).replace(b"\0", b"")
    except OSError:  # reported if the file proves to be a label
        return b""


def read_limited(path: Path, megabytes: int) -> bytes:
    try:
        if path.stat().st_size > megabytes * 10**6:
            raise InputError(f"{path}: is over {megabytes:,} MB, the limit for its kind of file")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error


def read_text(path: Path, megabytes: int) -> str:
    try:
        return read_limited(path, megabytes).decode("utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
