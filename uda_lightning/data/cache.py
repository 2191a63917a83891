"""Arrays computed once from files, kept on disk and read a row at a time."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray
from platformdirs import user_cache_path
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from uda_lightning.data.catalog import Sample
from uda_lightning.errors import DataError, reading

CACHE_VARIABLE = "UDA_LIGHTNING_CACHE"
_LAYOUT = 2  # raise it when a reader or a preparation starts to give other values
_SAMPLES_PER_WORKER = 64

Result = TypeVar("Result")


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("uda_lightning"))


def fingerprint(samples: Iterable[Sample], settings: Any) -> str:
    """Changes with the settings, and with any file's place, size or times."""
    digest = hashlib.sha256(json.dumps([_LAYOUT, settings], sort_keys=True).encode())
    last, stamp = None, b""
    for sample in samples:
        if sample.path != last:
            with reading(sample.path):
                status = sample.path.stat()
            # The change time catches a file replaced by a copy that kept the old modification time.
            times = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            last, stamp = sample.path, os.fsencode(f"{sample.path.absolute()}{times}")
        digest.update(stamp + str(sample.row).encode())
    return digest.hexdigest()[:32]


class _Attempts(Dataset):
    """Returns a `DataError` as a value: a loader worker would bury its message in a traceback."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function, self.items = function, items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        try:
            return self.function(self.items[index])
        except DataError as error:
            return DataError(str(error))


def attempt_all(
    function: Callable[[Any], Result], items: Sequence[Any], description: str
) -> Iterator[Result | DataError]:
    """Apply a function to every item in order, in parallel where that pays, with a progress bar."""
    workers = min(torch.get_num_threads(), 16, len(items) // _SAMPLES_PER_WORKER)
    loader = DataLoader(
        _Attempts(function, items),
        batch_size=16 if workers > 1 else 1,
        collate_fn=list,
        num_workers=workers if workers > 1 else 0,
        generator=torch.Generator(),
    )
    with tqdm(total=len(items), desc=description, delay=1, leave=False) as progress:
        for results in loader:
            yield from results
            progress.update(len(results))


def all_or_errors(results: Iterable[Result | DataError], limit: int = 5) -> Iterator[Result]:
    """Stop at the first failure, after a short look for others, so that one message can name several files."""
    errors: list[str] = []
    since_first = 0
    for result in results:
        if isinstance(result, DataError):
            errors.append(str(result))
        elif not errors:
            yield result
        since_first += bool(errors)
        if len(errors) == limit or since_first > 200:
            break
    if errors:
        raise DataError("\n".join([*errors, "`uda-lightning inspect` lists every unreadable file."]))


class CachedRows:
    """A memory-mapped array that a loader worker reopens rather than receives."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: NDArray = np.load(path, mmap_mode="r")

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return CachedRows, (self.path,)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write the cache in {folder} ({error}). Set {CACHE_VARIABLE} to another folder."
        ) from error


def cached_rows(key: str, count: int, dtype: np.dtype, rows: Callable[[], Iterable[NDArray]]) -> CachedRows:
    """The array called `key`, built from `rows()` unless it exists. It appears whole or not at all."""
    folder = cache_folder()
    path = folder / f"{key}.npy"
    if not path.exists():
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            # The system frees this lock when its holder dies, and the next builder overwrites the partial file.
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    _build(path, count, dtype, rows())
    return CachedRows(path)


def _build(path: Path, count: int, dtype: np.dtype, rows: Iterable[NDArray]) -> None:
    partial = path.with_suffix(".partial")
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (count,)}
    try:
        with partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for row in rows:
                file.write(row.tobytes())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
