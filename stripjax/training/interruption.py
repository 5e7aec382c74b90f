"""SIGTERM and Ctrl-C as requests, which training honours once it has saved."""

import signal
import threading
from types import FrameType
from typing import NoReturn


class Interruption:
    """Catches both signals until `close`.

    A repeat changes nothing: launchers often send one to the process and again to its group.
    """

    def __init__(self) -> None:
        self.number = 0  # of the signal, once there has been one
        may_catch = threading.current_thread() is threading.main_thread()
        wanted = (signal.SIGINT, signal.SIGTERM) if may_catch else ()
        self._handlers = {number: signal.signal(number, self._note) for number in wanted}

    def _note(self, number: int, _: FrameType | None) -> None:
        self.number = number

    def close(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


def leave(number: int) -> NoReturn:
    """Does what the signal would have done, but lets the caller's clean-up run."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
