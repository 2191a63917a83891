"""Which columns of a bare table are x, y, z and the label: as the user names them, or else the first three."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.attributes import attributes_in
from uda_lightning.data.points.cloud import AUTO, Cloud, LabelColumn, label_field
from uda_lightning.errors import DataError, require

ORGANISED = "organised:"
_MAX_COLUMNS = 64
_FEWEST_ROWS_TO_JUDGE = 8  # fewer may rise by chance
_LARGEST_COORDINATE = 1e8  # beyond any map, and below any Unix time


class Layout(NamedTuple):
    names: tuple[str, ...] = ()  # empty where the user named nothing
    is_organised: bool = False  # an array of (H, W, columns) is one cloud, and not a stack


def parse_layout(columns: str | None) -> Layout:
    if not columns:
        return Layout()
    require(isinstance(columns, str), 'columns must be one string, such as "id,x,y,z".')
    text = columns.strip().lower()
    names = tuple(name.strip() for name in text.removeprefix(ORGANISED).split(","))
    require(
        all(names) and all(names.count(axis) == 1 for axis in "xyz") and names.count("label") <= 1,
        f'columns must name every column, with x, y and z once each and at most one label, as in "id,x,y,z". '
        f'It is "{columns}".',
    )
    return Layout(names, text.startswith(ORGANISED))


def how_to_name(example: str) -> str:
    return (
        f'columns="{example}" in Python, or --data.source_columns, --data.target_columns '
        f"or predict's --columns {example} on the command line"
    )


def unknown_layout(cause: str, example: str) -> DataError:
    return DataError(f"{cause}. Name its layout, for example with {how_to_name(example)}")


def label_position(names: Sequence[str], wanted: LabelColumn) -> int | None:
    if isinstance(wanted, int):
        return wanted if wanted < len(names) else None
    field = label_field(names, wanted)
    return None if field is None else names.index(field)


def _looks_like_id_or_time(first_three: NDArray) -> bool:
    table = first_three[np.isfinite(first_three).all(1)].astype(np.float64)
    if len(table) < _FEWEST_ROWS_TO_JUDGE:
        return False
    steps, next_steps = np.diff(table[:, :2], axis=0).T
    # A grid or a voxelised cloud rises in x too, but is sorted by y wherever x repeats.
    is_sorted_grid = (steps == 0).any() and (next_steps[steps == 0] >= 0).all()
    is_alone_whole = (table == np.round(table)).all(0).tolist() == [True, False, False]
    return bool(
        ((steps >= 0).all() and not is_sorted_grid) or is_alone_whole or table[:, 0].min() > _LARGEST_COORDINATE
    )


def refuse_doubtful_layout(first_three: NDArray, width: int) -> None:
    """Ask, where the first three of `width` unnamed columns may not be x, y and z."""
    rows = len(first_three)
    if width > _MAX_COLUMNS or 3 <= rows < width:
        example = ",".join(["x", "y", "z", *"_" * min(rows - 3, 13)])
        raise unknown_layout(f"it has {rows} rows of {width} numbers, so each point may be a column", example)
    if width > 3 and _looks_like_id_or_time(first_three):
        example = ",".join(["id", "x", "y", "z", *"_" * (width - 4)])
        raise unknown_layout("its first column looks like an id or a time, and not like x", example)


def from_table(table: NDArray, wanted: LabelColumn = None, names: Sequence[str] = ()) -> Cloud:
    """`names` are for the columns or, in a table that has a point in each column, for the rows."""
    rows, width = table.shape
    if names and width != len(names):
        if rows == len(names):
            table = table.T
        elif width == 3:  # there is nothing to skip, as in what `read_points` returns
            names = ()
        else:
            example = ",".join(["x", "y", "z", *"_" * min(width - 3, 13)])
            raise unknown_layout(f"it has {width} columns, but {','.join(names)} names {len(names)}", example)
    elif not names and rows == 3 and width > _MAX_COLUMNS:
        table = table.T
    elif not names:
        refuse_doubtful_layout(table[:, :3], width)
    is_unnamed = not names and wanted == AUTO and table.shape[1] == 4
    names = names or ("x", "y", "z", *"_" * (table.shape[1] - 3))
    label = 3 if is_unnamed else label_position(names, wanted)
    points = np.asfortranarray(table[:, [names.index(axis) for axis in "xyz"]], np.float64)
    labels = None if label is None else np.array(table[:, label])
    attributes = attributes_in(dict(zip(names, table.T, strict=True)), names)
    return Cloud(points, labels, labels_are_unnamed=is_unnamed, attributes=attributes)
