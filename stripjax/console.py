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


def counting[Item](items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Shows a progress bar on a terminal, once the work has taken a while."""
    return tqdm(items, label, total, leave=False, delay=2, disable=silent or None)
