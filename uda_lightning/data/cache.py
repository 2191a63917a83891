"""Arrays computed once from files, kept on disk and read a row at a time."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from uda_lightning.data.catalog import Sample
from uda_lightning.errors import DataError, reading
from uda_lightning.writing import CACHE_VARIABLE, cache_folder

_LAYOUT = 4  # raise it when a reader or a preparation starts to give other values


def content_hash(content: bytes, byte_order: Literal["little", "big"] = "little") -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), byte_order)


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


class CachedRows:
    """A memory-mapped array that a loader worker reopens rather than receives."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: NDArray = np.asarray(np.load(path, mmap_mode="r"))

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
