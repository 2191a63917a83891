"""What every point-cloud reader returns, and the limits they share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.attributes import Attributes, attributes_in
from uda_lightning.errors import DataError, some_of

MAX_POINTS = 100_000_000
MAX_FILE_BYTES = 8 << 30

# Where a file's per-point labels are: a field's name, a column's number from 0, or AUTO. None reads no labels.
LabelColumn = str | int | None
AUTO = "auto"
_LABEL_NAMES = ("label", "labels", "class", "classification", "seg", "pid", "part", "semantic")


@dataclass(frozen=True)
class Cloud:
    """A file's points as stored, invalid returns included. For a mesh these are its vertices."""

    points: NDArray[np.float64]  # (N, 3)
    labels: NDArray | None = None  # (N,)
    faces: NDArray[np.int64] | None = None  # (F, 3)
    is_noise: NDArray[np.bool_] | None = None  # (N,), where the file itself marks points as not to be used
    labels_are_unnamed: bool = False  # they are a lone fourth column, which may as well be something else
    attributes: Attributes = field(default_factory=dict)

    def __post_init__(self) -> None:
        # With each axis in one run of memory, NumPy's reductions over points are several times as fast.
        object.__setattr__(self, "points", np.asfortranarray(self.points))

    def is_finite(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.points).all(1))


def check_count(promised: int, present: int | None = None) -> None:
    """Refuse a header that promises too many points, or other than the file holds."""
    if promised > MAX_POINTS:
        raise DataError(f"it declares {promised:,} points, and the limit is {MAX_POINTS:,}")
    if present is not None and present > promised:
        raise DataError(f"it declares {promised:,} rows but holds {present:,}; correct the count in its header")
    if present is not None and present < promised:
        raise DataError(f"it declares {promised:,} rows but holds {present:,}, so it is cut off or damaged")


def label_field(names: Iterable[str], wanted: LabelColumn) -> str | None:
    """Which of a file's named fields holds the labels."""
    fields = list(names)
    if wanted is None:
        return None
    if isinstance(wanted, int):
        return fields[wanted] if wanted < len(fields) else None
    # CloudCompare writes its own fields as scalar_<name>.
    by_plain_name = {name.lower().removeprefix("scalar_"): name for name in fields}
    candidates = _LABEL_NAMES if wanted == AUTO else (wanted.lower().removeprefix("scalar_"),)
    return next((by_plain_name[name] for name in candidates if name in by_plain_name), None)


def from_fields(records: NDArray | dict[str, NDArray], wanted: LabelColumn) -> Cloud:
    names = list(records) if isinstance(records, dict) else list(records.dtype.names or ())
    by_lower_name = {name.lower(): name for name in names}
    if not {"x", "y", "z"} <= by_lower_name.keys():
        raise DataError(f"it has no x, y and z fields, only {some_of(names)}")
    points = np.stack([np.asarray(records[by_lower_name[axis]], np.float64).ravel() for axis in "xyz"]).T
    labels = None if (name := label_field(names, wanted)) is None else np.asarray(records[name]).ravel()
    return Cloud(points, labels, attributes=attributes_in(records, names))
