"""One entry point for every point-cloud and mesh format."""

import warnings
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.catalog import Catalog, scan_folder
from uda_lightning.data.points.array_files import HDF5_SUFFIXES, OpenStack
from uda_lightning.data.points.arrays import read_array, stack_contents
from uda_lightning.data.points.cloud import AUTO, MAX_FILE_BYTES, Cloud, LabelColumn
from uda_lightning.data.points.columns import ORGANISED, Layout, how_to_name, parse_layout
from uda_lightning.data.points.gltf import buffer_files, read_gltf
from uda_lightning.data.points.labels import label_file, read_label_file
from uda_lightning.data.points.meshes import read_obj, read_off, read_stl, sample_surface
from uda_lightning.data.points.ply import read_ply
from uda_lightning.data.points.raw import read_raw
from uda_lightning.data.points.scanners import read_e57, read_las, read_pcd, read_ptx
from uda_lightning.data.points.strays import valid_returns
from uda_lightning.data.points.text import read_text
from uda_lightning.errors import DataError, reading

MESH_SAMPLES = 32_768
NO_POINT_LABELS = (
    "No whole-number label for each point was found in {}. Labels are a field called label or class, a .label or "
    ".seg file, or a fourth column; set label_column or source_columns for any other place."
)
_NUMPY_SUFFIXES = (".npy", ".npz")
ARRAY_SUFFIXES = (*_NUMPY_SUFFIXES, *HDF5_SUFFIXES)
_SELF_DESCRIBING = {
    ".ply": read_ply,
    ".off": read_off,
    ".obj": read_obj,
    ".stl": read_stl,
    ".glb": read_gltf,
    ".gltf": read_gltf,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".e57": read_e57,
    ".ptx": read_ptx,
}
_TABLES = (".bin", ".xyz", ".pts", ".txt", ".csv", ".tsv", ".asc")
POINT_SUFFIXES = (*_SELF_DESCRIBING, *_TABLES, *ARRAY_SUFFIXES)


def side_files(path: Path, label_column: LabelColumn = None) -> list[Path]:
    """The other files that are read for a cloud."""
    if path.suffix.lower() == ".gltf":
        with suppress(DataError), reading(path):  # a broken scene is reported when it is read
            return [file for file in buffer_files(path) if file.exists()]
    labels = label_file(path) if label_column == AUTO else None
    return [] if labels is None else [labels]


@lru_cache(maxsize=16)
def _scene_buffers(folder: Path, changed_at: int) -> set[Path]:
    return {file for scene in folder.glob("*.[gG][lL][tT][fF]") for file in side_files(scene)}


def stacked_rows(path: Path, columns: str | None = None) -> list[int | None] | None:
    """The class numbers of the clouds that a file stacks, or None for a file with one cloud."""
    suffix, layout = path.suffix.lower(), parse_layout(columns)
    if suffix == ".bin" and path.exists():
        folder = path.absolute().parent
        if path.absolute() in _scene_buffers(folder, folder.stat().st_mtime_ns):
            return []  # it is part of a glTF scene, and holds no cloud of its own
    if suffix not in ARRAY_SUFFIXES:
        return None
    try:
        with reading(path):
            count, labels = stack_contents(path, layout)
    except DataError:
        if suffix in _NUMPY_SUFFIXES:
            return None  # reading it as one cloud fails the same way, beside the other unreadable files
        raise
    return None if count is None else [None] * count if labels is None else labels.tolist()


def warn_if_organised(rows_by_file: Mapping[Path, list[int | None] | None], columns: str | None) -> None:
    """Say which files were taken for stacks although nothing in them, or in `columns`, says that they are."""
    doubtful = {
        path: len(rows)
        for path, rows in rows_by_file.items()
        if path.suffix.lower() in ARRAY_SUFFIXES and rows and len(rows) > 1 and rows[0] is None
    }
    if doubtful and not columns:
        path, count = next(iter(doubtful.items()))
        others = f", and {len(doubtful) - 1} more files likewise" * (len(doubtful) > 1)
        warnings.warn(
            f"{path} was taken for a stack of {count} clouds{others}. If it is one organised cloud, as from a depth "
            f"camera, say so with {how_to_name(ORGANISED + 'x,y,z')}. Naming its columns ends this warning.",
            stacklevel=2,
        )


def scan_clouds(location: Path, columns: str | None, has_classes: bool) -> Catalog:
    """Without `has_classes`, folders only group the files."""
    rows_by_file = dict[Path, list[int | None] | None]()

    def rows_of(path: Path) -> list[int | None] | None:
        return rows_by_file.setdefault(path, stacked_rows(path, columns))

    catalog = scan_folder(location, POINT_SUFFIXES, rows_of, folders_are_classes=has_classes)
    warn_if_organised(rows_by_file, columns)
    return catalog if has_classes else Catalog([sample._replace(label=None) for sample in catalog.samples])


def read_cloud(
    path: Path,
    index: int | None = None,
    label_column: LabelColumn = None,
    columns: str | None = None,
    stack: OpenStack | None = None,
    with_attributes: bool = False,
) -> Cloud:
    """A file's contents as stored. Any failure is a `DataError` that names the file.

    To read many rows of a stack, pass the same `stack` each time, and go in order. Attributes that are slow to read
    come only `with_attributes`.
    """
    cloud = _read(path, index, label_column, parse_layout(columns), stack, with_attributes)
    if cloud.labels is None or label_column == AUTO:
        return cloud
    # A column that was named as the labels, such as a .bin's fourth, must never reach the network as an attribute.
    is_label = partial(np.array_equal, cloud.labels, equal_nan=True)
    kept = {name: values for name, values in cloud.attributes.items() if not any(map(is_label, values.T))}
    return replace(cloud, attributes=kept)


def _read(
    path: Path,
    index: int | None,
    label_column: LabelColumn,
    layout: Layout,
    stack: OpenStack | None,
    with_attributes: bool,
) -> Cloud:
    with reading(path):
        suffix, size = path.suffix.lower(), path.stat().st_size
        if suffix not in POINT_SUFFIXES:
            raise DataError(f"its extension is none of {' '.join(POINT_SUFFIXES)}")
        if size == 0:
            raise DataError("it is empty")
        if suffix in ARRAY_SUFFIXES:  # these are read in part, so their size does not matter
            with closing(OpenStack()) as own:
                return read_array(path, label_column, layout, index, stack or own)
        if size > MAX_FILE_BYTES:
            raise DataError(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        if suffix in _SELF_DESCRIBING:
            return _SELF_DESCRIBING[suffix](path, label_column)
        read = read_raw if suffix == ".bin" else partial(read_text, with_attributes=with_attributes)
        cloud = read(path, label_column, layout.names)
        if (cloud.labels is None or cloud.labels_are_unnamed) and (beside := side_files(path, label_column)):
            return replace(cloud, labels=read_label_file(beside[0], len(cloud.points)), labels_are_unnamed=False)
        return cloud


def require_points(cloud: Cloud, kept: NDArray[np.bool_]) -> None:
    if len(kept) == 0:
        raise DataError("it has no points")
    if not kept.any():
        cause = "zero-filled, withheld or noise" if cloud.is_finite().any() else "NaN or infinite"
        raise DataError(f"all of its points are {cause}")


def read_points(
    path: str | PathLike[str], index: int | None = None, mesh_samples: int = MESH_SAMPLES, columns: str | None = None
) -> NDArray[np.float64]:
    """The valid points `(N, 3)` of a file, in its own coordinates. Far outliers are left in.

    Args:
        path: A point cloud or a mesh.
        index: Which cloud, in a file that stacks many.
        mesh_samples: How many points to spread over a mesh's surface.
        columns: The layout of text, a raw .bin or a plain array, such as "id,x,y,z".

    Returns:
        The coordinates, in float64.

    Example:
        >>> xyz = read_points("scans/chair.ply")
    """
    cloud = read_cloud(Path(path), index, columns=columns)
    with reading(path):
        if cloud.faces is not None:
            return sample_surface(cloud, mesh_samples).points
        valid = valid_returns(cloud)
        require_points(cloud, valid)
        return np.ascontiguousarray(cloud.points if valid.all() else cloud.points[valid])
