"""The mean of paired differences, with its interval."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

Repeats = Mapping[tuple[int, int], float]  # a score, by split and seed


class Difference(NamedTuple):
    pairs: int
    mean: float
    low: float | None  # of the 95% interval; one repeat has none
    high: float | None


def paired(ours: Repeats, baseline: Repeats, test_to_train: float | None) -> Difference | None:
    """Student's interval over the repeats that both have.

    With several splits, give the ratio of their scored to their training images. Seeds on one split
    then count as one repeat, since they share its luck. Splits share training images too, so the
    variance takes the correction of Nadeau and Bengio (2003).
    """
    units: dict[int, list[float]] = {}
    for split, seed in sorted(ours.keys() & baseline.keys()):
        unit = seed if test_to_train is None else split
        units.setdefault(unit, []).append(ours[split, seed] - baseline[split, seed])
    if not units:
        return None
    means, pairs = (
        np.array([np.mean(unit) for unit in units.values()]),
        sum(map(len, units.values())),
    )
    mean, count = float(means.mean()), len(means)
    if count == 1:
        return Difference(pairs, mean, None, None)
    error = math.sqrt(means.var(ddof=1) * (1 / count + (test_to_train or 0)))
    reach = float(stdtrit(count - 1, 0.975)) * error
    return Difference(pairs, mean, mean - reach, mean + reach)
