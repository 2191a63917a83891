"""Per-point labels that a cloud's file does not name: in a file beside it, or in a bare fourth column."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_lightning.errors import DataError, reading

# By the cloud's extension, the labels' folder and extension in SemanticKITTI and in ShapeNetPart.
_SIDE_FILES = {".bin": ("labels", ".label"), ".pts": ("points_label", ".seg")}
_MOST_UNNAMED_IDS = 15  # a LiDAR's ring numbers form patches too, and there are at least 16
_POINTS_TO_JUDGE = 4096


def label_file(path: Path) -> Path | None:
    if path.suffix.lower() not in _SIDE_FILES:
        return None
    folder, suffix = _SIDE_FILES[path.suffix.lower()]
    beside = path.absolute().with_suffix(suffix)
    return next((file for file in (beside, beside.parent.parent / folder / beside.name) if file.is_file()), None)


def read_label_file(path: Path, num_points: int) -> NDArray:
    with reading(f"its labels in {path}"):
        if path.suffix == ".label":
            labels = np.frombuffer(path.read_bytes(), "<u4") & 0xFFFF  # the upper half numbers the instances
        else:
            labels = np.loadtxt(path, encoding="utf-8-sig", ndmin=1)
    if labels.shape != (num_points,):
        raise DataError(f"it has {num_points:,} points, but {path} has {labels.size:,} labels")
    return labels


def looks_like_labels(points: NDArray[np.float64], labels: NDArray) -> bool:
    """Labels are a few ids that form patches. Intensities are many, and return numbers are mixed or all alike."""
    from scipy.spatial import KDTree

    if not 2 <= len(np.unique(labels)) <= _MOST_UNNAMED_IDS:
        return False
    step = 1 + len(points) // _POINTS_TO_JUDGE
    points, rows = np.unique(points[::step], axis=0, return_index=True)  # a copy would agree with anything
    labels = labels[::step][rows]
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    if len(shares) < 2:
        return False
    neighbours = KDTree(points).query(points, 2)[1][:, 1]
    differing_by_chance = 1 - (shares**2).sum()
    return bool((labels != labels[neighbours]).mean() < differing_by_chance / 2)
