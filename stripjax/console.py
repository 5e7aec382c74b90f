"""Messages for the person at the terminal."""

import sys
from contextlib import suppress

from tqdm import tqdm

silent = False  # true on every host of a run but the first


def say(message: str) -> None:
    """Prints a line on standard error, above any progress bar."""
    if not silent:
        with suppress(OSError):  # a closed pipe or a full log must not keep a run from saving
            tqdm.write(message, file=sys.stderr)
