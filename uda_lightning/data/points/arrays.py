"""Points in binary arrays: NPY, NPZ and HDF5. One file may hold a stack of clouds."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.array_files import Arrays, OpenStack, open_arrays
from uda_lightning.data.points.attributes import attribute_arrays
from uda_lightning.data.points.cloud import Cloud, LabelColumn, check_count, from_fields, label_field
from uda_lightning.data.points.columns import ORGANISED, Layout, from_table
from uda_lightning.errors import DataError, some_of

_POINT_NAMES = ("data", "points", "xyz", "pos", "pointcloud", "point_cloud", "coords", "vertices", "arr_0")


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


def _is_stack(points: Any, layout: Layout) -> bool:
    """A depth camera's (H, W, 3) cannot be told from a stack, so it counts as one unless the layout says otherwise."""
    return len(points.shape) == 3 + layout.is_organised


def from_array(array: NDArray, wanted: LabelColumn, layout: Layout) -> Cloud:
    if array.dtype.names:
        return from_fields(array, wanted)
    if array.ndim == 3 and layout.is_organised:
        array = array.reshape(-1, array.shape[2])
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise DataError(f"its array is {array.dtype} of shape {array.shape}, not numbers in rows of x, y, z")
    return from_table(array, wanted, layout.names)


def stack_contents(path: Path, layout: Layout) -> tuple[int | None, NDArray | None]:
    """How many clouds a file stacks (None for a single cloud), and each one's class number if it gives them."""
    with open_arrays(path) as arrays:
        points = _points_in(arrays)
        _refuse_unwritten(points)
        shape = points.shape
        if not _is_stack(points, layout):
            return None, None
        labels = next((arrays[name] for name in ("label", "labels") if name in arrays), None)
        if labels is None or (labels.shape == shape[:-1] and shape[1] > 1):
            return shape[0], None
        if labels.shape not in ((shape[0],), (shape[0], 1)):
            raise DataError(f"it holds {shape[0]} clouds but labels of shape {labels.shape}")
        numbers = labels[...].ravel()
        if numbers.dtype.kind not in "iuf" or not np.array_equal(numbers, np.round(numbers)):
            raise DataError("its labels are not whole numbers")
        return shape[0], numbers.astype(np.int64)


def read_array(path: Path, wanted: LabelColumn, layout: Layout, index: int | None, stack: OpenStack) -> Cloud:
    arrays = stack.arrays(path)
    points = _points_in(arrays)
    is_stack = _is_stack(points, layout)
    count = points.shape[0] if is_stack else 1
    if index is None and count != 1:
        raise DataError(
            f"it holds {count} clouds; give the index of one, or if it is one organised cloud, "
            f'give columns="{ORGANISED}x,y,z"'
        )
    if is_stack and not -count <= (index or 0) < count:
        raise DataError(f"it holds {count} clouds, so none has the index {index}")
    row = (index or 0) % count if is_stack else ...
    if not index:  # once a file is enough
        _refuse_unwritten(points)
    cloud = from_array(np.asarray(points[row]), wanted, layout)
    per_point = [name for name in arrays if arrays[name].shape == points.shape[:-1]]
    field = label_field(per_point, wanted) if isinstance(wanted, str) and not points.dtype.names else None
    if field is not None:
        cloud = replace(cloud, labels=np.array(arrays[field][row]).ravel(), labels_are_unnamed=False)
    beside = {
        attribute: np.array(arrays[name][row]).reshape(len(cloud.points), -1)
        for attribute, name in attribute_arrays(arrays).items()
        if arrays[name].shape == points.shape[:-1] + (() if attribute == "intensity" else (3,))
    }
    cloud = replace(cloud, attributes={**cloud.attributes, **beside})
    if row in (..., count - 1):
        stack.close()
    return cloud
