"""Giving each annotation its image."""

import itertools
from pathlib import Path

from stripjax.data.formats.annotation import Annotation
from stripjax.data.images import ImageFile
from stripjax.data.listing import ROLES, Listing, split_named_by
from stripjax.data.problems import Problems


def pair(
    annotations: list[Annotation], listing: Listing, problems: Problems
) -> dict[ImageFile, list[Annotation]]:
    """Each labelled image with its annotations, which are several only if they say the same.

    A file's own name counts before the name written in it, which renaming leaves stale.
    """
    claims: dict[ImageFile, list[Annotation]] = {}
    strays = []
    for each in annotations:
        own = listing.relative(each.origin).removesuffix(each.origin.suffix)
        if found := _search(listing, own if each.by_stem else each.image, each):
            _claim(claims, found, each, problems)
        else:
            strays.append(each)
    named = set(claims)
    for each in strays:
        found = _search(listing, each.image, each) if each.by_stem else []
        if free := [path for path in found if path not in named]:
            _claim(claims, free, each, problems)
        elif each.embedded:
            claims[each.embedded] = [each]
        else:
            name = each.origin.stem if each.by_stem else each.image
            problems.warn("orphan", each.origin, f"no image named {name} was found; left out")

    for image, rivals in claims.items():
        if isinstance(image, Path):
            claims[image] = _settle(image, rivals, listing, problems)
    return {image: rivals for image, rivals in claims.items() if rivals}


def _search(listing: Listing, reference: str, annotation: Annotation) -> list[Path]:
    finder, near = listing.finder, listing.relative(annotation.origin)
    near = near.rpartition("/")[0] if annotation.by_stem else near
    found = finder.find(reference, near, annotation.image) if reference else []
    return [listing.images[i] for i in finder.own(found, reference, near)]


def _claim(
    claims: dict[ImageFile, list[Annotation]],
    found: list[Path],
    annotation: Annotation,
    problems: Problems,
) -> None:
    if len(found) == 1:
        claims.setdefault(found[0], []).append(annotation)
        return
    choices = " or ".join(map(str, found[:3]))
    problems.error("ambiguous", annotation.origin, f"could mean {choices}; rename or remove one")
    for path in found:
        claims.setdefault(path, [])


def _settle(
    image: Path, rivals: list[Annotation], listing: Listing, problems: Problems
) -> list[Annotation]:
    def role(path: Path) -> str | None:
        return ROLES.get(split_named_by(listing.relative(path).rpartition("/")[0]) or "")

    home = role(image)
    astray = [a for a in rivals if home and a.by_stem and role(a.origin) not in (None, home)]
    others = [each for each in rivals if each not in astray]
    for each in astray:
        if others:
            problems.warn("orphan", each.origin, "has no image in its own split; left out")
        else:
            problems.warn("misplaced", each.origin, f"labels {image}, which is in another split")
    kept = others or astray
    for first, each in itertools.pairwise(kept):
        if set(each.marks) != set(first.marks):
            problems.error(
                "ambiguous",
                image,
                f"is labelled differently by {first.origin} and {each.origin}; remove one"
                + ", or give one as the dataset's path" * (not each.by_stem),
            )
            break
    return kept
