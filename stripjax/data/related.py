"""Which images must stay on one side of a split: copies, siblings by name, and a user's groups."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stripjax.data.copies import CROWD, find_copies
from stripjax.data.dataset import Sample
from stripjax.data.survey import Contents
from stripjax.errors import InputError

_ROBOFLOW = re.compile(r"(.+?)(_(jpe?g|png|bmp|tiff?|webp))*\.rf\.\w+", re.IGNORECASE)
# These mark a variant even where the original is absent.
_PLAIN = (
    r"aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?(?:[_-]?(?:lr|ud|[hvxy]))?|rot(?:ated?|ation)?"
)
_PLAIN += "|mirror(?:ed)?|ssie"
# These may also describe the steel.
_VAGUE = r"copy|noise|noisy|blur(?:red)?|bright(?:ness)?|dark(?:er)?|contrast|gamma|crop(?:ped)?"
_VAGUE += "|shift(?:ed)?|cutout|resized"


def _variant_of(words: str) -> tuple[re.Pattern[str], ...]:
    word = rf"(?:{words})(?:[ _-]?\d+)?"
    patterns = rf"(.+?)(?:[ _.-]+{word})+(?: \(\d+\))?", rf"(?:{word}[ _-]+)+(.+)"
    return tuple(re.compile(pattern, re.IGNORECASE) for pattern in patterns)


_VARIANTS, _PLAIN_VARIANTS = _variant_of(f"{_PLAIN}|{_VAGUE}"), _variant_of(_PLAIN)


class Link(NamedTuple):
    one: Sample
    other: Sample
    kind: str  # a key of `RELATIONS`


RELATIONS = {
    "identical": "the same picture as",
    "copy": "a re-encoded, flipped or turned copy of",
    "sibling": "by its name from the same original as",
    "group": "in the same group as",
}


def find_links(samples: Sequence[Sample], contents: Sequence[Contents], group: str) -> list[Link]:
    links = [
        Link(samples[one], samples[other], "identical" if exact else "copy")
        for one, other, exact in find_copies(contents)
    ]
    for kind, families in (("sibling", _siblings(samples)), ("group", _groups(samples, group))):
        links += [Link(first, other, kind) for first, *rest in families for other in rest]
    return links


def _siblings(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    originals: dict[str, list[Sample]] = {}
    uploads: dict[str, list[Sample]] = {}  # those of `originals` that Roboflow exported
    for sample in samples:
        exported = _ROBOFLOW.fullmatch(sample.path.stem)
        stem = exported[1] if exported else sample.path.stem
        originals.setdefault(stem, []).append(sample)
        if exported:
            uploads[stem] = originals[stem]
    orphans: dict[str, list[Sample]] = {}
    for stem, variants in originals.items():
        for base in (match[1] for pattern in _VARIANTS if (match := pattern.fullmatch(stem))):
            for variant in variants if base in originals else []:
                # Where folders number their images anew, it is the one in its own folder.
                folder, choices = variant.relative.rpartition("/")[0], originals[base]
                own = [each for each in choices if each.relative.rpartition("/")[0] == folder]
                if own or len(choices) == 1 or base in uploads:
                    yield [(own or choices)[0], variant]
        for base in (match[1] for pattern in _PLAIN_VARIANTS if (match := pattern.fullmatch(stem))):
            if base not in originals and re.search(r"\d", base):
                orphans.setdefault(base, []).extend(variants)
    # A name that very many share is a prefix, such as a month's, and not an image's.
    yield from (f for f in (*uploads.values(), *orphans.values()) if len(f) <= CROWD)


def _groups(samples: Sequence[Sample], pattern: str) -> list[list[Sample]]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"group {pattern!r}: not a regular expression: {error}") from error
    groups: dict[object, list[Sample]] = {}
    for sample in samples if pattern else []:
        path = sample.relative
        if not (match := compiled.search(path.rpartition("/")[2]) or compiled.search(path)):
            raise InputError(f"{sample.path}: its name does not match the group {pattern!r}")
        groups.setdefault(match.groups() or match[0], []).append(sample)
    return list(groups.values())


def families(samples: Sequence[Sample], links: Sequence[Link]) -> list[list[Sample]]:
    """`samples`, in order, with those that are linked at any remove in one list."""
    parents: dict[Sample, Sample] = {}

    def root(sample: Sample) -> Sample:
        while sample in parents:
            above = parents[sample]
            parents[sample], sample = parents.get(above, above), above
        return sample

    for link in links:
        if (one := root(link.one)) is not (other := root(link.other)):
            parents[other] = one
    found: dict[Sample, list[Sample]] = {}
    for sample in samples:
        found.setdefault(root(sample), []).append(sample)
    return list(found.values())
