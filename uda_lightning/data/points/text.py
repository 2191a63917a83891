"""Points in text columns: XYZ, PTS, TXT and CSV, as scanners, spreadsheets and scripts write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from uda_lightning.data.points.cloud import Cloud, LabelColumn, check_count, label_field, label_position
from uda_lightning.errors import DataError

_LINES_FOR_LAYOUT = 200
_BLANK = ' \t\r\n,;"\x1a'  # a spreadsheet writes an empty row as its separators
_AXIS_NAMES = (("x", "easting", "points:0"), ("y", "northing", "points:1"), ("z", "elevation", "points:2"))
_ID_NAMES = ("id", "index", "n", "no", "nr", "p", "pt", "point", "number", "name", "time")

NumberedLine = tuple[int, str]


@dataclass(frozen=True)
class _Dialect:
    separator: str | None  # None is any run of blanks

    def cells(self, line: str) -> list[str]:
        if self.separator is None:
            return [word.strip('"') for word in line.split()]
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        while cells and not cells[-1].strip():
            cells.pop()
        return [cell.strip() for cell in cells]


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return False
    return True


def _dialect_of(line: str) -> _Dialect:
    if ";" in line:
        return _Dialect(";")
    words = line.split()
    # "1,5 2,5 3,5" has decimal commas; "1, 2, 3" and "1,2,3" are separated by them.
    separates = any(word.startswith(",") or word.endswith(",") or word.count(",") > 1 for word in words)
    if "," in line and (separates or sum(map(_is_number, words)) < 3) and "\t" not in line.replace(",\t", ""):
        return _Dialect(",")
    return _Dialect("\t" if re.search(r"\S\t+\S", line) and len(line.split("\t")) >= 3 else None)


def _shape_of(line: str) -> tuple[str | None, tuple[bool, ...]]:
    dialect = _dialect_of(line)
    return dialect.separator, tuple(map(_is_number, dialect.cells(line)))


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "//")) and not re.match(r"#(N/A|[A-Z/0]+[!?])", line)  # not a spreadsheet's error cell


def _axis_columns(names: list[str]) -> list[int] | None:
    found = [next((names.index(name) for name in axis if name in names), None) for axis in _AXIS_NAMES]
    return None if None in found else [column for column in found if column is not None]


def _header(preamble: list[NumberedLine], first_row: str, dialect: _Dialect) -> list[str] | None:
    """The column names, if a line above the points gives them."""
    columns = len(dialect.cells(first_row))
    for number, line in reversed(preamble):
        # `//X`, `# columns: x`, `X [m]` and `x (mm)` are all x.
        text = re.sub(r"^[\w ]+: +|\s*[\[(].*?[\])]", "", line.lstrip("/#% "))
        for cells in (dialect.cells(text), re.split(r"\s*[,;]\s*|\s+", text.strip())):
            names = [cell.strip("'\" ").lower() for cell in cells]
            if not (axes := _axis_columns(names)):
                continue
            if len(names) == columns - 1 and first_row.startswith('"'):  # R gives its row names no heading
                return ["", *names]
            # Between separators a name keeps its place. Between blanks, one of two words would shift the rest.
            keeps_places = dialect.separator is not None and cells == dialect.cells(text) and max(axes) < columns
            if len(names) == columns or (keeps_places and (len(names) > columns or dialect.separator != ",")):
                return names
            advice = "; if the numbers have decimal commas, separate the columns with semicolons"
            raise DataError(
                f"line {number} names {len(names)} columns but the rows have {columns}"
                + advice * (dialect.separator == ",")
            )
    if preamble and columns > 3 and not _is_comment(preamble[-1][1]):
        number, line = preamble[-1]
        cells = dialect.cells(line)
        is_title = dialect.separator is None and cells[0].lower().rstrip(".") not in _ID_NAMES
        if len(cells) == columns and not is_title and not any(map(_is_number, cells)):
            raise DataError(f"none of the columns on line {number} ({line.strip()[:60]}) is called x, y and z")
    return None


class _Rows:
    """The data lines in the form that NumPy reads, remembering where it got to."""

    def __init__(self, lines: Iterator[NumberedLine], dialect: _Dialect) -> None:
        self.lines, self.dialect = lines, dialect
        self.number, self.line, self.declared = 0, "", 0

    def __iter__(self) -> Iterator[str]:
        separator = self.dialect.separator
        for number, line in self.lines:
            if _is_comment(line):
                continue
            if len(line) < 16 and line.strip(_BLANK).isdigit():  # PTS puts a count before each scan
                self.declared += int(line.strip(_BLANK))
                continue
            self.number, self.line = number, line
            if '"' in line:
                line = (separator or " ").join(
                    cell.replace(",", ".").replace(separator or " ", "_") for cell in self.dialect.cells(line)
                )
            elif separator != ",":
                line = line.replace(",", ".")
            yield line if line.isascii() else line.replace("−", "-")


def _refuse_ambiguous_commas(rows: list[NumberedLine], dialect: _Dialect) -> None:
    cells = [(number, cell) for number, line in rows for cell in dialect.cells(line)]
    if dialect.separator == "," and not any("." in cell or "," in cell for _, cell in cells):
        widths = {len(dialect.cells(line)) for _, line in rows}
        padded = next((number for number, cell in cells if re.fullmatch(r"0\d+|-0", cell)), None)
        if padded is not None and max(widths) > 3:
            raise DataError(f"line {padded} seems to use commas both between columns and as the decimal mark")
    with_comma = next(((number, cell) for number, cell in cells if "," in cell and _is_number(cell)), None)
    if with_comma and any("." in cell and _is_number(cell) for _, cell in cells):
        raise DataError(f"it mixes decimal points with commas, so {with_comma[1]} on line {with_comma[0]} is ambiguous")


def _layout(head: list[NumberedLine]) -> tuple[_Dialect, tuple[bool, ...], int]:
    """How most rows are written, which of their cells are numbers, and the place in `head` of the first row."""
    shapes = {place: _shape_of(line) for place, (_, line) in enumerate(head) if not _is_comment(line)}
    counts = Counter(shape for shape in reversed(shapes.values()) if sum(shape[1]) >= 3)
    if not counts:
        raise DataError("it has no rows of three or more numbers")
    separator, numeric = counts.most_common(1)[0][0]
    # A broken first row is still a row, and must fail as one. It is not a title.
    start = next(
        place for place, (_, cells) in shapes.items() if sum(cells) >= 2 and (cells[0] or len(cells) >= len(numeric))
    )
    dialect = _Dialect(separator)
    cells = [cell for cell in dialect.cells(head[start][1]) if cell]
    is_numbering = cells == [str(column) for column in range(len(cells))] and any(
        "." in line for _, line in head[start:]
    )
    return dialect, numeric, start + is_numbering  # pandas numbers the columns when they have no names


def _unnamed_columns(
    preamble: list[NumberedLine], body: list[NumberedLine], dialect: _Dialect, numeric: tuple[bool, ...]
) -> list[int]:
    """The columns of numbers, without a first one that only counts the rows."""
    columns = [column for column, is_number in enumerate(numeric) if is_number]
    firsts = [dialect.cells(line)[columns[0]] for _, line in body if _shape_of(line)[1] == numeric]
    counts_rows = len(firsts) > 3 and any(
        firsts == [str(row + first) for row in range(len(firsts))] for first in (0, 1)
    )
    is_pandas_index = bool(preamble) and dialect.cells(preamble[-1][1])[:2] == ["", "0"]
    return columns[1:] if len(columns) > 3 and (counts_rows or is_pandas_index) else columns


def read_text(path: Path, wanted: LabelColumn) -> Cloud:
    # Only numbers and a few column names are read, so a title in another encoding does no harm.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, line.rstrip("\n")) for number, line in enumerate(file, 1) if line.strip(_BLANK))
        head = list(islice(lines, _LINES_FOR_LAYOUT))
        if any("\0" in line for _, line in head):
            raise DataError("it is not UTF-8 text (it may be UTF-16 or binary); save it as UTF-8")
        dialect, numeric, start = _layout(head)
        preamble, body = head[:start], [row for row in head[start:] if not _is_comment(row[1])]
        _refuse_ambiguous_commas(body, dialect)

        if names := _header(preamble, next(line for _, line in body if _shape_of(line)[1] == numeric), dialect):
            field = label_field(names, wanted)
            axes, label = _axis_columns(names) or [], None if field is None else names.index(field)
        else:
            columns = _unnamed_columns(preamble, body, dialect, numeric)
            axes, label = columns[:3], label_position(len(numeric) if isinstance(wanted, int) else len(columns), wanted)
            label = columns[label] if label is not None and not isinstance(wanted, int) else label

        counts_above = [row for row in preamble[-2:] if row[1].strip(_BLANK).isdigit()]
        rows = _Rows(chain(counts_above, body, lines), dialect)
        # Reading the last number too shows a row that was cut short.
        last = max(column for column, is_number in enumerate(numeric) if is_number)
        used = [*axes, *([] if label is None else [label]), last]
        try:
            table = np.loadtxt(rows, delimiter=dialect.separator, usecols=used, ndmin=2, comments=None)
        except ValueError as error:
            raise DataError(
                f"line {rows.number} ({rows.line.strip()[:60]}) is not a row of numbers like the others"
            ) from error
    check_count(rows.declared or len(table), len(table))
    return Cloud(table[:, :3], None if label is None else table[:, 3])
