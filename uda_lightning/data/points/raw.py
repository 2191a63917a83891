"""Raw float32 in a .bin file. Nothing in it says how many values make a point."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.cloud import Cloud, LabelColumn, check_count
from uda_lightning.data.points.columns import from_table, unknown_layout
from uda_lightning.errors import DataError

_KITTI = ("x", "y", "z", "intensity")
_NUSCENES = (*_KITTI, "ring")
_OTHER_WIDTHS = (3, 5, 6, 7, 9, 10, 11)
_VALUES_TO_JUDGE = 1 << 18


def _is_like_kitti(values: NDArray[np.float32]) -> bool:
    """No intensity is negative, and each value is most like the one four places on, which is in the same column."""
    if len(values) % 4:
        return False
    rows = values.reshape(-1, 4)
    rows = rows[np.isfinite(rows).all(1) & rows[:, :3].any(1)]
    values = rows.ravel()[:_VALUES_TO_JUDGE].astype(np.float64)
    if len(values) <= max(_OTHER_WIDTHS) or rows[:, 3].min() < 0:
        return False
    change = {width: np.abs(values[width:] - values[:-width]).mean() for width in (4, 8, *_OTHER_WIDTHS)}
    # Eight places on is the same column too, so it speaks for eight values a point only if it is far more alike.
    return bool(change[4] < 0.95 * min(change[width] for width in _OTHER_WIDTHS) and change[4] < 1.5 * change[8])


def read_raw(path: Path, wanted: LabelColumn, names: Sequence[str]) -> Cloud:
    with path.open("rb") as file:
        if file.read(3) == b"CCB":
            raise DataError("it is CloudCompare's own format; export it as PLY")
    if path.name.lower().endswith(".pcd.bin") and len(names) != len(_NUSCENES):
        names = _NUSCENES
    size, width = path.stat().st_size, len(names or _KITTI)
    count = size // (4 * width)
    check_count(count)
    values = np.fromfile(path, "<f4")
    if not names and (size % 4 or not _is_like_kitti(values)):
        raise unknown_layout("it does not look like KITTI's rows of four float32 values", "x,y,z,r,g,b")
    # ScanObjectNN puts the number of points first, as a float. Other programs write it as an integer.
    has_count = size % (4 * width) == 4 and count in (values[0], values.view("<i4")[0])
    if size % (4 * width) and not has_count:
        raise DataError(f"its {size:,} bytes are not whole rows of {width} float32 values ({','.join(names)})")
    return from_table(values[int(has_count) :].reshape(-1, width), wanted, names or _KITTI)
