"""Dealing images into parts, so that each gets its share of every class and no family is parted."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from stripjax.data.dataset import Sample, Splits

Family = list[Sample]
_SMALL = 4  # the most images in a family that is dealt like a single image


def deal(families: Sequence[Family], shares: Mapping[str, float], seed: int) -> Splits:
    """Every part gets some boxes, if enough families have any. `shares` sum to 1."""
    samples = [sample for family in families for sample in family]
    # Images without boxes form a class of their own, the last.
    clean = 1 + max((int(s.labels.max()) for s in samples if len(s.labels)), default=0)
    classes = {sample: sorted(set(sample.labels.tolist())) or [clean] for sample in samples}

    def count(images: Sequence[Sample]) -> np.ndarray:
        return np.bincount([c for image in images for c in classes[image]], minlength=clean + 1)

    def lot(family: Family) -> bytes:
        # A hash, because NumPy's shuffles may change between its releases.
        return hashlib.sha256(f"{seed}/{family[0].name}".encode()).digest()

    totals, wanted = count(samples), np.array(list(shares.values()))
    parts: list[list[Family]] = [[] for _ in shares]

    # Large families go first, roughly by size, each to where its classes are most lacking.
    large = [family for family in families if len(family) > _SMALL]
    held, weights = np.zeros((len(shares), clean + 1)), 1 / np.maximum(totals, 1) ** 2
    for family in sorted(large, key=lambda f: (-len(f) * (1 + lot(f)[0] / 255), lot(f))):
        counts = count(family)
        # How much each part's chi-squared distance from its share would grow.
        growth = (
            (2 * (held - np.outer(wanted, totals)) + counts[None]) @ (counts * weights) / wanted
        )
        parts[best := int(growth.argmin())].append(family)
        held[best] += counts
    if large and len(large) < len(families):
        wanted = np.maximum(wanted * len(samples) - [sum(map(len, part)) for part in parts], 0)
        wanted /= wanted.sum()

    # The rest go class by class, each family counting towards its rarest, to the part most owed.
    def stratum(family: Family) -> int:
        labels = sorted({label for sample in family for label in classes[sample]} - {clean})
        return min(labels, key=totals.__getitem__, default=clean)

    small, sizes = [family for family in families if len(family) <= _SMALL], np.zeros(len(shares))
    for family in sorted(small, key=lambda family: (stratum(family), lot(family))):
        best = int((wanted * (sizes.sum() + len(family)) - sizes).argmax())
        parts[best].append(family)
        sizes[best] += len(family)

    def with_boxes(part: list[Family]) -> list[Family]:
        return [family for family in part if any(sample.scorable for sample in family)]

    for part in parts:
        richest = max(parts, key=lambda other: len(with_boxes(other)))
        if not with_boxes(part) and len(spare := with_boxes(richest)) > 1:
            part.append(min(spare, key=lambda family: (len(family), lot(family))))
            richest.remove(part[-1])
    return {
        name: sorted((sample for family in part for sample in family), key=lambda s: s.name)
        for name, part in zip(shares, parts, strict=True)
    }
