"""Exceptions that end a command. Each message is one paragraph: the cause, its location and the remedy."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from regsweep_data.redaction import redact_credentials

_MAX_MESSAGE_LENGTH = 1000


class InputError(ValueError):
    """The study, its data or an option is invalid, and no work was started.

    The command line exits with status 2.

    Examples
    --------
    >>> import regsweep
    >>> try:
    ...     regsweep.open_results("no_such_directory")
    ... except regsweep.InputError as error:
    ...     print(type(error).__name__)
    InputError
    """


class RunError(RuntimeError):
    """The run could not finish. Finished trials are kept, and running the study again resumes it.

    The command line exits with status 1. A failed trial does not raise this: `status` marks it.

    Examples
    --------
    >>> import regsweep
    >>> issubclass(regsweep.RunError, RuntimeError)
    True
    """


class TerminationSignal(SystemExit):
    """Raised by SIGTERM, as KeyboardInterrupt is by SIGINT."""


@contextmanager
def prefix_errors(prefix: str, *error_types: type[Exception]) -> Iterator[None]:
    """Convert an InputError, or one of `error_types`, into an InputError that starts with `prefix`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix} {error}") from error.__cause__
    except error_types as error:
        raise InputError(f"{prefix} {error}") from error


def create_timeout_error(timeout: float) -> TimeoutError:
    return TimeoutError(f"the trial exceeded the timeout of {timeout:g} s")


def format_exception(error: BaseException) -> str:
    """Format an exception from user code as one line, with the file and line number that raised it."""
    message = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    frames = traceback.extract_tb(error.__traceback__)
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return redact_credentials(message)[:_MAX_MESSAGE_LENGTH] + location
