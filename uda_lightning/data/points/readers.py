"""One entry point for every point-cloud and mesh format."""

from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.arrays import HDF5_SUFFIXES, read_array, read_kitti, stack_contents
from uda_lightning.data.points.cloud import MAX_FILE_BYTES, Cloud, LabelColumn
from uda_lightning.data.points.meshes import read_obj, read_off, read_stl, sample_surface
from uda_lightning.data.points.ply import read_ply
from uda_lightning.data.points.scanners import read_las, read_pcd
from uda_lightning.data.points.text import read_text
from uda_lightning.errors import DataError, reading

MESH_SAMPLES = 32_768
ARRAY_SUFFIXES = (".npy", ".npz", *HDF5_SUFFIXES)
_READERS = {
    ".ply": read_ply,
    ".off": read_off,
    ".obj": read_obj,
    ".stl": read_stl,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".bin": read_kitti,
    **dict.fromkeys((".xyz", ".pts", ".txt", ".csv", ".tsv", ".asc"), read_text),
}
POINT_SUFFIXES = (*_READERS, *ARRAY_SUFFIXES)


def stacked_rows(path: Path) -> list[int | None] | None:
    """The class numbers of the clouds that a file stacks, or None for a file with one cloud."""
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        return None
    try:
        with reading(path):
            count, labels = stack_contents(path)
    except DataError:
        if path.suffix.lower() in (".npy", ".npz"):
            return None  # reading it as one cloud fails the same way, beside the other unreadable files
        raise
    return None if count is None else [None] * count if labels is None else labels.tolist()


def read_cloud(path: Path, index: int | None = None, label_column: LabelColumn = None) -> Cloud:
    """A file's contents as stored. Any failure is a `DataError` that names the file."""
    with reading(path):
        suffix, size = path.suffix.lower(), path.stat().st_size
        if suffix not in POINT_SUFFIXES:
            raise DataError(f"its extension is none of {' '.join(POINT_SUFFIXES)}")
        if size == 0:
            raise DataError("it is empty")
        if suffix in ARRAY_SUFFIXES:  # these are read in part, so their size does not matter
            return read_array(path, label_column, index)
        if size > MAX_FILE_BYTES:
            raise DataError(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        return _READERS[suffix](path, label_column)


def surface_points(cloud: Cloud, mesh_samples: int = MESH_SAMPLES) -> Cloud:
    """A mesh's surface, or a cloud without its invalid returns."""
    if cloud.faces is not None:
        return sample_surface(cloud, mesh_samples)
    valid = cloud.is_valid()
    if not valid.any():
        raise DataError("it has no points" if len(valid) == 0 else "all of its points are NaN or infinite")
    return cloud if valid.all() else Cloud(cloud.points[valid], None if cloud.labels is None else cloud.labels[valid])


def read_points(
    path: str | PathLike[str], index: int | None = None, mesh_samples: int = MESH_SAMPLES
) -> NDArray[np.float64]:
    """The valid points `(N, 3)` of a file, in its own coordinates.

    Args:
        path: A point cloud or a mesh.
        index: Which cloud, in a file that stacks many.
        mesh_samples: How many points to spread over a mesh's surface.
    """
    cloud = read_cloud(Path(path), index)
    with reading(path):
        return surface_points(cloud, mesh_samples).points
