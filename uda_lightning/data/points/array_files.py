"""Opens NPY, NPZ and HDF5 files so that only the rows asked for are read."""

import math
import os
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import EllipsisType
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.cloud import MAX_FILE_BYTES, check_count
from uda_lightning.errors import DataError

HDF5_SUFFIXES = (".h5", ".hdf5")
_HDF5_CACHE_BYTES = 64 << 20  # a compressed chunk spans many clouds, and should be unpacked once

Arrays = Mapping[str, Any]  # each has a shape and a dtype, and is indexed by a row or by `...`


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise DataError("it holds pickled Python objects, which are never loaded; save a plain numeric array")
    check_count(max(shape, default=0))
    return shape, is_fortran, dtype


class _ArchivedArray:
    """An array in an NPZ. NumPy would unpack all of it for any row; here rows read in order unpack it once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.shape, self._is_fortran, self.dtype = _npy_header(file)
        self._file, self._start = file, file.tell()
        self._whole: NDArray | None = None

    def __getitem__(self, row: int | EllipsisType) -> NDArray:
        if row is ... or self._is_fortran:  # in Fortran's order a row is spread over the whole array
            if self._whole is None:
                self._file.seek(0)
                self._whole = np.lib.format.read_array(self._file)
            return self._whole[row]
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + row * row_bytes)
        return np.frombuffer(self._file.read(row_bytes), self.dtype).reshape(self.shape[1:])


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    suffix = path.suffix.lower()
    if suffix in HDF5_SUFFIXES:
        import h5py

        with h5py.File(path, "r", locking=False, rdcc_nbytes=_HDF5_CACHE_BYTES) as file:
            yield {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
    elif suffix == ".npz":
        with zipfile.ZipFile(path) as archive, ExitStack() as members:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise DataError(f"it unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB")
            yield {
                name.removesuffix(".npy"): _ArchivedArray(members.enter_context(archive.open(name)))
                for name in archive.namelist()
            }
    else:
        with path.open("rb") as file:
            _npy_header(file)
        yield {"points": np.load(path, mmap_mode="r")}


class OpenStack(threading.local):
    """Keeps the latest file open from one row to the next. Each thread and each loader worker opens it for itself."""

    def __init__(self) -> None:
        self._closing = ExitStack()
        self._key: tuple | None = None
        self._arrays: Arrays = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return OpenStack, ()

    def arrays(self, path: Path) -> Arrays:
        # A forked worker must not use its parent's handle, since they would share one position in the file.
        key = os.getpid(), path, path.stat().st_ctime_ns
        if key != self._key:
            self.close()
            self._arrays, self._key = self._closing.enter_context(open_arrays(path)), key
        return self._arrays

    def close(self) -> None:
        self._key, self._arrays = None, {}
        self._closing.close()
