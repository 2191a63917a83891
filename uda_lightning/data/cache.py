"""Arrays computed once from files, kept on disk and read a few rows at a time."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from uda_lightning.data.catalog import Sample
from uda_lightning.errors import DataError, reading, require
from uda_lightning.writing import CACHE_VARIABLE, cache_folder

LIMIT_VARIABLE, _DEFAULT_GIGABYTES = "UDA_LIGHTNING_CACHE_GB", "20"
_LAYOUT = 6  # raise it when a reader or a preparation starts to give other values
_STAMP = np.dtype("S16")
_COPIED_BYTES = 1 << 22  # at a time
_in_use: set[Path] = set()


def content_hash(content: bytes, byte_order: Literal["little", "big"] = "little") -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), byte_order)


def key_of(*settings: Any) -> str:
    return hashlib.sha256(json.dumps([_LAYOUT, settings], sort_keys=True).encode()).hexdigest()[:32]


def file_stamp(path: Path) -> str:
    """Changes with a file's place, size or times. The change time catches a copy that kept the other."""
    try:
        status = path.stat()
    except OSError:
        with reading(path):
            raise
    return f"{os.path.abspath(path)}{status.st_size, status.st_mtime_ns, status.st_ctime_ns}"  # noqa: PTH100 (it is far quicker)


def sample_stamps(samples: Iterable[Sample]) -> list[str]:
    stamps, last, of_file = [], None, ""
    for sample in samples:
        if sample.path != last:
            last, of_file = sample.path, file_stamp(sample.path)
        stamps.append(f"{of_file}{sample.row}")
    return stamps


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


def _array_folder() -> Path:
    """The cache's own folder may be one in which the user keeps other things, so only this one is ever cleared."""
    return cache_folder() / "prepared_arrays"


def claim(key: str) -> Path:
    """The place of an array, which this process will now never drop."""
    _in_use.add(path := _array_folder() / f"{key}.npy")
    return path


def cached_array(key: str, count: int, dtype: np.dtype, parts: Callable[[], Iterable[NDArray]]) -> CachedRows:
    """The array called `key`, joined from `parts()` unless it exists. It appears whole or not at all."""
    path, folder = claim(key), _array_folder()
    if not path.exists():
        limit = _size_limit()
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            # The system frees this lock when its holder dies, and the next builder overwrites the partial file.
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    _build(path, count, dtype, parts())
        _drop_least_recent(folder, limit, added=path)
    return use(path)


def use(path: Path) -> CachedRows:
    """Open an array, which makes it the last to be dropped."""
    with suppress(OSError):  # a cache may be read-only
        os.utime(path)
    return CachedRows(path)


def _build(path: Path, count: int, dtype: np.dtype, parts: Iterable[NDArray]) -> None:
    partial = path.with_suffix(".partial")
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (count,)}
    try:
        with partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for part in parts:
                file.write(part.tobytes())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _size_limit() -> float:
    gigabytes = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    require(gigabytes.replace(".", "", 1).isdigit(), f"{LIMIT_VARIABLE} must be a number, not {gigabytes!r}.")
    return float(gigabytes) * 1e9


_room: dict[tuple[Path, float], float] = {}  # bytes that this process may add before it looks at the folder again


def _drop_least_recent(folder: Path, limit: float, added: Path) -> None:
    """What this process has opened stays, so one data set that is larger than the limit can still be used."""
    room = _room[folder, limit] = _room.get((folder, limit), 0) - added.stat().st_size
    if room >= 0:
        return
    for partial in folder.glob("*.partial"):
        with suppress(OSError), FileLock(partial.with_suffix(".lock"), timeout=0):  # if it is free, the builder died
            partial.unlink()
    statuses = {}
    for path in folder.glob("*.npy"):
        with suppress(OSError):  # another process may be dropping files too
            statuses[path] = path.stat()
    size = sum(status.st_size for status in statuses.values())
    for path in sorted(statuses.keys() - _in_use, key=lambda path: statuses[path].st_mtime_ns):
        if size <= limit:
            break
        with suppress(OSError):  # Windows keeps a file that is open
            path.unlink()
            path.with_suffix(".lock").unlink(missing_ok=True)
            size -= statuses[path].st_size
    _room[folder, limit] = limit / 100 if size > limit else min(limit / 100, limit - size)


def _earlier_rows(family: str, stamps: NDArray) -> tuple[list[NDArray], NDArray, NDArray]:
    """The arrays of these settings that hold any of the samples. Each sample's array, or -1, and its row there."""
    arrays, owners, rows = list[NDArray](), np.full(len(stamps), -1), np.zeros(len(stamps), np.int64)
    for path in sorted(_array_folder().glob(f"{family}-*-stamps.npy")):
        with suppress(OSError):  # its rows may be unfinished, or dropped
            theirs = np.load(path)
            order = theirs.argsort()
            places = order[np.searchsorted(theirs, stamps, sorter=order).clip(max=len(theirs) - 1)]
            if (found := (theirs[places] == stamps) & (owners < 0)).any():
                arrays.append(CachedRows(path.with_name(path.name.replace("-stamps", ""))).rows)
                owners[found], rows[found] = len(arrays) - 1, places[found]
    return arrays, owners, rows


def cached_rows(
    settings: Any, stamps: Sequence[str], dtype: np.dtype, compute: Callable[[list[int]], Iterable[NDArray]]
) -> CachedRows:
    """A row for each sample. `compute` is asked, by their places, only for those that no earlier array holds.

    A sample's stamp must change with whatever its row depends on, beside the settings.
    """
    digests = np.array([hashlib.blake2b(os.fsencode(stamp), digest_size=16).digest() for stamp in stamps], _STAMP)
    family = key_of(settings, str(dtype))
    key = f"{family}-{content_hash(digests.tobytes()):016x}"

    def parts() -> Iterator[NDArray]:
        arrays, owners, rows = _earlier_rows(family, digests)
        # A batch of rows may be computed at once.
        new = (row for part in compute(np.flatnonzero(owners < 0).tolist()) for row in _as_rows(part, dtype))
        starts = (np.diff(owners, prepend=-2) != 0) | (
            np.arange(len(owners)) % (1 + _COPIED_BYTES // dtype.itemsize) == 0
        )
        for run in np.split(np.arange(len(owners)), np.flatnonzero(starts))[1:]:
            yield from (next(new) for _ in run) if owners[run[0]] < 0 else [arrays[owners[run[0]]][rows[run]]]
        next(new, None)  # lets it finish

    cache = cached_array(key, len(stamps), dtype, parts)
    if stamps:
        with suppress(DataError):  # without them a read-only cache still serves this very list
            cached_array(f"{key}-stamps", len(stamps), _STAMP, lambda: [digests])
    return cache


def _as_rows(part: NDArray, dtype: np.dtype) -> NDArray:
    return np.frombuffer(part.tobytes(), dtype)[:, None]
