"""What is shown on screen: progress bars, which one switch silences, and lines that any encoding can hold."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_quiet = ContextVar("quiet", default=False)


@contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    """Show no progress within this block. With `quiet` false, an enclosing block still decides."""
    token = _quiet.set(quiet or _quiet.get())
    try:
        yield
    finally:
        _quiet.reset(token)


def is_quiet() -> bool:
    return _quiet.get()


def can_redraw() -> bool:
    """A terminal and a notebook can. In a file, every redrawn bar would stay."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress_bar(total: int, description: str, **options: Any) -> tqdm:
    return tqdm(total=total, desc=description, disable=is_quiet() or not can_redraw(), dynamic_ncols=True, **options)


def say(text: str, to_errors: bool = False) -> None:
    """Print above any bar. A character that the stream's encoding lacks is escaped."""
    stream = sys.stderr if to_errors else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), stream)
    stream.flush()
