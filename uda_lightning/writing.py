"""Writing files so that nothing is lost, a reader sees the old content or the new, and text stays text."""

import csv
import glob
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from uda_lightning.errors import require, some_of

CACHE_VARIABLE = "UDA_LIGHTNING_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("uda_lightning"))


def refuse_to_replace(paths: Iterable[Path], option: str = "--overwrite") -> None:
    """Call it before the work starts, so that a refusal costs nothing."""
    existing = [path for path in paths if os.path.lexists(path)]
    verb, them = ("exists", "it") if len(existing) == 1 else ("exist", "them")
    advice = f"Choose another name, or give {option} to replace {them}."
    require(not existing, f"{some_of(existing, 3)} already {verb}. {advice}")


@contextmanager
def replacing(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """A temporary sibling of `path`, which takes its place only if the block finishes. Each writer has its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if not overwrite:  # the file may have appeared while we worked
            path.touch(exist_ok=False)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(path: Path) -> None:
    """Clear up after writers of `path` that were killed. No other process may be writing it."""
    for partial in path.parent.glob(f".{glob.escape(path.name[:50])}*.partial"):
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def as_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(cell, str) and (
        cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    )
    return f"'{cell}" if is_formula else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], overwrite: bool = True) -> None:
    with (
        replacing(path, overwrite) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows(map(as_text, row) for row in rows)
