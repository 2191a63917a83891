"""Errors whose message alone tells a user what to change. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Something the user gave cannot be used."""


class DataError(UserError):
    """A file, folder or data set cannot be used."""


class SettingError(UserError):
    """A setting, or a combination of settings, cannot work."""


class CheckpointError(UserError):
    """A checkpoint cannot be opened, or not without the user's help."""


class DivergenceError(RuntimeError):
    """Training produced a value that is not finite."""


def require(condition: object, message: str) -> None:
    """Refuse a setting."""
    if not condition:
        raise SettingError(message)


def some_of(items: Iterable[object], limit: int = 5) -> str:
    """The first few of many names, for a message."""
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn any failure to read something into a `DataError` that names it. File libraries raise every kind."""
    try:
        yield
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error).strip()
        if isinstance(error, MemoryError):
            cause = "there is not enough memory to hold it"
        elif not isinstance(error, DataError | OSError):
            cause = f"it is damaged or cut off ({type(error).__name__}: {cause.partition(chr(10))[0][:200]})"
        raise DataError(_printable(f"Cannot read {name}: {cause.rstrip('.')}.")) from error


def _printable(text: str) -> str:
    """Messages quote files, whose control characters would be invisible, or would drive the terminal."""
    return "".join(letter if letter.isprintable() or letter in "\n\t" else ascii(letter)[1:-1] for letter in text)
