"""Messages for the person at the terminal."""

import sys

from tqdm import tqdm


def say(message: str) -> None:
    """Prints a line on standard error, above any progress bar."""
    tqdm.write(message, file=sys.stderr)
