"""Messages for the person at the terminal."""

import sys
from collections.abc import Iterable
from contextlib import suppress

from tqdm import tqdm

silent = False  # true on every host of a run but the first


def say(message: str) -> None:
    """Prints a line on standard error, above any progress bar."""
    if not silent:
        with suppress(OSError):  # a closed pipe or a full log must not keep a run from saving
            tqdm.write(message, file=sys.stderr)


def aligned(table: list[list[str]]) -> str:
    """A table as text: its first column to the left, and the rest to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table
    )


def counting[Item](items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Shows a progress bar on a terminal, once the work has taken a while."""
    return tqdm(items, label, total, leave=False, delay=2, disable=silent or None)
