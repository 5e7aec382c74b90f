"""Class names that look like slips for one another."""

import itertools
import re
from collections.abc import Iterator, Mapping

_RARE = 1 / 3  # of the other name's boxes


def similar_names(counts: Mapping[str, int]) -> Iterator[tuple[str, str, bool]]:
    """Pairs, with the name of fewer boxes first, and whether it is surely a slip.

    It is if only case, separators or a plural tell them apart, or if it is rare and one keystroke
    away. Names that differ in a digit, such as "type1" and "type2", are never similar.
    """
    near: dict[str, set[str]] = {}
    for name in counts:
        plain = _plain(name)
        # Two names that are one keystroke apart meet when each loses a letter, or one does.
        shorter = [plain[:i] + plain[i + 1 :] for i in range(len(plain))] if len(plain) > 3 else []
        for key in [plain, _singular(plain), *shorter] if len(plain) > 2 else []:
            near.setdefault(key, set()).add(name)
    pairs = {pair for names in near.values() for pair in itertools.combinations(sorted(names), 2)}
    for pair in sorted(pairs):
        rare, common = sorted(pair, key=counts.__getitem__)
        if re.findall(r"\d+", rare) != re.findall(r"\d+", common):
            continue
        one, other = _plain(rare), _plain(common)
        if one == other or _singular(one) == other or _singular(other) == one:
            yield rare, common, True
        else:
            lettered = one[:-1] == other[:-1]  # "gradeA" and "gradeB"
            long = min(len(one), len(other)) >= 5
            yield rare, common, long and not lettered and counts[rare] <= _RARE * counts[common]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+(?=.)", "", name.casefold())


def _singular(name: str) -> str:
    return re.sub(r"(?<=ch|sh|ss)es$|s$", "", name)
