"""The errors that the command line reports in one line."""


class InputError(ValueError):
    """A file, folder or setting cannot be used. The message names it and the cause."""


class TrainingError(RuntimeError):
    """A run cannot go on. What it has saved is intact."""


class ExportError(RuntimeError):
    """An exported model does not behave as the original does."""


def exit_status(error: Exception) -> int:
    return 2 if isinstance(error, InputError | OSError) else 1
