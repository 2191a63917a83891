"""Reads the CSV files in which people give the classes of some target samples."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from uda_lightning.data.catalog import Sample, class_name, read_lines
from uda_lightning.errors import DataError, some_of

_PATH_NAMES = ("path", "file", "filename", "file name", "file_name")
_CLASS_NAMES = ("class", "label", "category")


class LabelRow(NamedTuple):
    place: str  # "Line 3 of labels.csv", for messages
    path: str
    row: int | None
    label: str


def _column(names: list[str], wanted: tuple[str, ...]) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _cells(path: Path) -> Iterator[tuple[int, str, str, str]]:
    """The line number, the path, the index and the class of each row below the header."""
    lines = read_lines(path)
    for separator in ",;\t":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            names = [cell.strip().lower() for cell in cells]
            of_path, of_index, of_class = (_column(names, wanted) for wanted in (_PATH_NAMES, ("index",), _CLASS_NAMES))
            if of_class is not None and (of_path, of_index) != (None, None):
                for row in reader:
                    padded = [cell.strip() for cell in row] + [""] * len(names)
                    listed, index = ("" if column is None else padded[column] for column in (of_path, of_index))
                    yield reader.line_num, listed, index, padded[of_class]
                return
    raise DataError(f"{path} needs a header row with the columns path and class.")


def read_label_rows(path: Path, class_names: Sequence[str]) -> list[LabelRow]:
    """Rows with an empty class are skipped, so a table can be filled in part. A class may be new, but not respelt."""
    rows, spellings = [], {name.casefold(): name for name in class_names}
    for number, listed, index, cell in _cells(path):
        place, label = f"Line {number} of {path}", class_name(cell)
        if not label:
            continue
        if label not in class_names:
            label = label.removeprefix("'")  # our tables put it before text that a spreadsheet would run
        if label not in class_names and (known := spellings.setdefault(label.casefold(), label)) != label:
            raise DataError(f"{place} has the class {label!r}, not one of {some_of(class_names, 12)}. Is it {known!r}?")
        whole = index.removesuffix(".0")  # pandas writes so when some cells are empty
        if index and not whole.isdecimal():
            raise DataError(f"{place} has the index {index!r}, which is not a row number.")
        rows.append(LabelRow(place, listed, int(whole) if index else None, label))
    if not rows:
        raise DataError(f"{path} labels no file. Fill in its class column.")
    return rows


def one_label_each(rows: Iterable[tuple[object, LabelRow]]) -> dict:
    """Each row by the key of its sample. A sample may be listed twice only with one class."""
    found: dict[object, LabelRow] = {}
    for key, row in rows:
        if found.setdefault(key, row).label != row.label:
            raise DataError(f"{row.place} gives {row.path or f'item {row.row}'} a second, different class.")
    return found


def file_of(row: LabelRow, folders: Sequence[Path]) -> Path:
    spellings = (row.path, row.path.removeprefix("'"), row.path.replace("\\", "/"))
    file = next((folder / name for folder in folders for name in spellings if (folder / name).is_file()), None)
    if file is None:
        raise DataError(
            f"{row.place} names {row.path!r}, but {folders[0] / row.path} does not exist. "
            "Paths count from the folder of the inputs, from the table's own folder or from the current one."
        )
    return file


def label_folders(table: Path, inputs: Sequence[Path]) -> list[Path]:
    """Where a table's paths may count from, in the order in which they are tried."""
    return list(dict.fromkeys([*(path if path.is_dir() else path.parent for path in inputs), table.parent, Path.cwd()]))


def rows_by_file(table: Path, class_names: Sequence[str], inputs: Sequence[Path]) -> dict[Sample, LabelRow]:
    """By the resolved path and the row of each sample."""
    folders, rows = label_folders(table, inputs), read_label_rows(table, class_names)
    return one_label_each((Sample(file_of(row, folders).resolve(), row.row), row) for row in rows)
