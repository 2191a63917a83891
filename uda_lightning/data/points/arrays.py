"""Points in binary arrays: NPY, NPZ, HDF5 and KITTI's .bin. One file may hold a stack of clouds."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.cloud import (
    AUTO,
    MAX_FILE_BYTES,
    Cloud,
    LabelColumn,
    check_count,
    from_fields,
    label_field,
    label_position,
)
from uda_lightning.errors import DataError, some_of

HDF5_SUFFIXES = (".h5", ".hdf5")
_POINT_NAMES = ("data", "points", "xyz", "pos", "pointcloud", "point_cloud", "coords", "vertices", "arr_0")
_MAX_COLUMNS = 64

Arrays = Mapping[str, Any]  # NumPy arrays or HDF5 data sets: both have a shape, and read only the rows asked for


def _refuse_pickles(file: Any) -> None:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise DataError("it holds pickled Python objects, which are never loaded; save a plain numeric array")
    check_count(max(shape, default=0))


@contextmanager
def _open(path: Path) -> Iterator[Arrays]:
    suffix = path.suffix.lower()
    if suffix in HDF5_SUFFIXES:
        import h5py

        with h5py.File(path, "r", locking=False) as file:
            yield {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
    elif suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise DataError(f"it unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB")
            for member in archive.infolist():
                with archive.open(member) as file:
                    _refuse_pickles(file)
        with np.load(path) as arrays:
            yield dict(arrays)
    else:
        with path.open("rb") as file:
            _refuse_pickles(file)
        yield {"points": np.load(path, mmap_mode="r")}


def _points_in(arrays: Arrays) -> Any:
    name = next((name for name in _POINT_NAMES if name in arrays), None)
    if name is None and len(arrays) != 1:
        raise DataError(f"none of its arrays ({some_of(arrays)}) is called {some_of(_POINT_NAMES[:3])}")
    points = arrays[name or next(iter(arrays))]
    check_count(max(points.shape, default=0))
    return points


def _refuse_unwritten(points: Any) -> None:
    """HDF5 gives zeros for the parts of a data set that were declared but never written."""
    if hasattr(points, "chunks") and not points.is_virtual and points.size:
        blocks = math.prod(
            -(-size // step) for size, step in zip(points.shape, points.chunks or points.shape, strict=True)
        )
        written = points.id.get_num_chunks() if points.chunks else int(points.id.get_storage_size() > 0)
        if written < blocks:
            raise DataError(f"it declares an array of shape {points.shape} but holds only part of it")


def from_array(array: NDArray, wanted: LabelColumn = None) -> Cloud:
    if array.dtype.names:
        return from_fields(array, wanted)
    if array.ndim == 2 and array.shape[0] == 3 and array.shape[1] > _MAX_COLUMNS:
        array = array.T
    if array.ndim != 2 or not 3 <= array.shape[1] <= _MAX_COLUMNS or array.dtype.kind not in "fiu":
        raise DataError(f"its array is {array.dtype} of shape {array.shape}, not numbers in rows of x, y, z")
    label = label_position(array.shape[1], wanted)
    return Cloud(np.array(array[:, :3], np.float64), None if label is None else np.array(array[:, label]))


def stack_contents(path: Path) -> tuple[int | None, NDArray | None]:
    """How many clouds a file stacks (None for a single cloud), and each one's class number if it gives them."""
    with _open(path) as arrays:
        points = _points_in(arrays)
        _refuse_unwritten(points)
        shape = points.shape
        # An image-shaped (H, W, 3) array from a depth camera cannot be told from a stack, so it counts as one.
        if len(shape) != 3:
            return None, None
        labels = next((arrays[name] for name in ("label", "labels") if name in arrays), None)
        if labels is None or (labels.shape == shape[:2] and shape[1] > 1):
            return shape[0], None
        if labels.shape not in ((shape[0],), (shape[0], 1)):
            raise DataError(f"it holds {shape[0]} clouds but labels of shape {labels.shape}")
        numbers = np.asarray(labels).ravel()
        if numbers.dtype.kind not in "iuf" or not np.array_equal(numbers, np.round(numbers)):
            raise DataError("its labels are not whole numbers")
        return shape[0], numbers.astype(np.int64)


def read_array(path: Path, wanted: LabelColumn, index: int | None) -> Cloud:
    with _open(path) as arrays:
        points = _points_in(arrays)
        stacked = len(points.shape) == 3
        if stacked and index is None and points.shape[0] != 1:
            raise DataError(f"it holds {points.shape[0]} clouds; give the index of one")
        row = (index or 0) if stacked else ...
        if not index:  # once a file is enough
            _refuse_unwritten(points)
        cloud = from_array(np.asarray(points[row]), wanted)
        per_point = [name for name in arrays if arrays[name].shape == points.shape[: 1 + stacked]]
        field = label_field(per_point, wanted) if wanted == AUTO or isinstance(wanted, str) else None
        return cloud if field is None or points.dtype.names else Cloud(cloud.points, np.asarray(arrays[field][row]))


def read_kitti(path: Path, wanted: LabelColumn) -> Cloud:
    """Rows of four float32: x, y, z and reflectance. The format has no header to check them against."""
    size = path.stat().st_size
    if path.name.lower().endswith(".pcd.bin"):
        raise DataError("it is named like a nuScenes sweep, with five values a point; only KITTI's four are read")
    if size % 16:
        raise DataError(f"its {size} bytes are not whole rows of four float32 values, as KITTI's are")
    check_count(size // 16)
    with path.open("rb") as file:
        if file.read(3) == b"CCB":
            raise DataError("it is CloudCompare's own format; export it as PLY")
    return Cloud(np.fromfile(path, "<f4").reshape(-1, 4)[:, :3].astype(np.float64))
