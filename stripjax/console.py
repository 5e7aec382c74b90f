"""Messages for the person at the terminal."""

import sys

from tqdm import tqdm

silent = False  # true on every host of a run but the first


def say(message: str) -> None:
    """Prints a line on standard error, above any progress bar."""
    if not silent:
        tqdm.write(message, file=sys.stderr)
