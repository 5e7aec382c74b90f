"""What is wrong with a dataset. Errors stop training and scoring; warnings do not."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from stripjax.errors import InputError


class Problem(NamedTuple):
    severity: str  # "error" or "warning"
    kind: str
    file: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


class Problems(list[Problem]):
    def error(self, kind: str, file: object, message: str) -> None:
        self.append(Problem("error", kind, str(file), message.removeprefix(f"{file}: ")))

    def warn(self, kind: str, file: object, message: str) -> None:
        self.append(Problem("warning", kind, str(file), message))

    @contextmanager
    def noting(self, kind: str, file: object) -> Iterator[None]:
        """Records the block's `InputError`, so that the other files are still looked at."""
        try:
            yield
        except InputError as error:
            self.error(kind, file, str(error))

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self if problem.severity == "error"]

    def raise_errors(self, listed_by: str = "stripjax data check") -> None:
        if errors := self.errors:
            more = f" (and {len(errors) - 1} more, which {listed_by} lists)" * (len(errors) > 1)
            raise InputError(f"{errors[0]}{more}")

    def digest(self) -> list[str]:
        """A line for each kind: its first case, and how many follow."""
        counts = Counter(problem.kind for problem in self)
        first = {problem.kind: problem for problem in reversed(self)}
        return [
            f"{first[kind]}" + f" (and {count - 1} more of this kind)" * (count > 1)
            for kind, count in counts.items()
        ]
