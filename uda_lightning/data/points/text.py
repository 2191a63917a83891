"""Points in text columns: XYZ, PTS, TXT and CSV, as scanners, spreadsheets and scripts write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.attributes import attribute_fields, attributes_in
from uda_lightning.data.points.cloud import AUTO, Cloud, LabelColumn, check_count
from uda_lightning.data.points.columns import from_table, label_position, refuse_doubtful_layout, unknown_layout
from uda_lightning.errors import DataError

_LINES_FOR_LAYOUT = 200
_BLANK = ' \t\r\n,;"\x1a'  # a spreadsheet writes an empty row as its separators
_AXES = {"easting": "x", "northing": "y", "elevation": "z", "points:0": "x", "points:1": "y", "points:2": "z"}
_ID_NAMES = {"id", "index", "n", "no", "nr", "p", "pt", "number", "name", "t", "time", "timestamp"}

NumberedLine = tuple[int, str]
Separator = str | None  # None is any run of blanks


def _cells(line: str, separator: Separator) -> list[str]:
    if separator is None:
        return [word.strip('"') for word in line.split()]
    cells = next(csv.reader([line.rstrip(separator + " ")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "").replace("−", "-"))
    except ValueError:
        return False
    return True


def _shape_of(line: str) -> tuple[Separator, tuple[bool, ...]]:
    """A line's separator, and which of its cells are numbers."""
    words = line.split()
    # "1,5 2,5 3,5" has decimal commas; "1, 2, 3" and "1,2,3" are separated by them.
    separates = any(word.startswith(",") or word.endswith(",") or word.count(",") > 1 for word in words)
    separator = "\t" if re.search(r"\S\t+\S", line) and len(line.split("\t")) >= 3 else None
    if "," in line and (separates or sum(map(_is_number, words)) < 3) and "\t" not in line.replace(",\t", ""):
        separator = ","
    separator = ";" if ";" in line else separator
    return separator, tuple(map(_is_number, _cells(line, separator)))


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "//")) and not re.match(r"#(N/A|[A-Z/0]+[!?])", line)  # not a spreadsheet's error cell


def _layout(head: list[NumberedLine]) -> tuple[Separator, tuple[bool, ...], int]:
    """The shape of most rows, and the place in `head` of the first row."""
    shapes = {place: _shape_of(line) for place, (_, line) in enumerate(head) if not _is_comment(line)}
    counts = Counter(shape for shape in reversed(shapes.values()) if sum(shape[1]) >= 3)
    if not counts:
        raise DataError("it has no rows of three or more numbers")
    separator, numeric = counts.most_common(1)[0][0]
    # A broken first row is still a row, and must fail as one. It is not a title.
    start = next(
        at for at, (_, cells) in shapes.items() if sum(cells) >= 2 and (cells[0] or len(cells) >= len(numeric))
    )
    cells = [cell for cell in _cells(head[start][1], separator) if cell]
    # pandas numbers the columns when they have no names.
    is_numbering = separator is not None and cells == [str(column) for column in range(len(cells))]
    return separator, numeric, start + (is_numbering and any("." in line for _, line in head[start:]))


def _header(above: list[NumberedLine], first_row: str, separator: Separator, given: Sequence[str]) -> Sequence[str]:
    """The columns' names: from a line above the points that has x, y and z, or else the user's."""
    width, doubt = len(_cells(first_row, separator)), None
    for number, line in reversed(above):
        # `//X`, `# columns: x`, `X [m]` and `x (mm)` are all x.
        text = re.sub(r"^[\w ]+: +|\s*[\[(].*?[\])]", "", line.lstrip("/#% ")).lower()
        cells = _cells(text, separator)
        for split in (cells, re.split(r"\s*[,;]\s*|\s+", text.strip())):
            names = [cell.strip("'\" ") for cell in split]
            names = [name if _AXES.get(name) in names else _AXES.get(name, name) for name in names]
            if not {"x", "y", "z"} <= set(names):
                continue
            if len(names) == width - 1 and first_row.startswith('"'):  # R gives its row names no heading
                return ["", *names]
            # Between separators a name keeps its place. Between blanks, one of two words would shift the rest.
            keeps_places = separator is not None and split == cells and max(map(names.index, "xyz")) < width
            if len(names) == width or (keeps_places and (len(names) > width or separator != ",")):
                return names
            advice = "; if the numbers have decimal commas, separate the columns with semicolons" * (separator == ",")
            doubt = doubt or f"line {number} names {len(names)} columns but the rows have {width}{advice}"
        # Between blanks, a title may happen to have a word for each column.
        is_header = separator is not None or _ID_NAMES & set(cells) or set("xyz") <= set(text)
        if is_header and len(cells) == width and not any(map(_is_number, cells)):
            doubt = doubt or f"the columns on line {number} ({line.strip()[:60]}) are not called x, y and z"
    if doubt and not given:
        raise unknown_layout(doubt, ",".join(["id"] * (width > 3) + ["x", "y", "z"] + ["_"] * min(width - 4, 12)))
    return given


def _refuse_ambiguous_commas(rows: list[NumberedLine], separator: Separator, axes: list[int]) -> None:
    cells = [(number, at, cell) for number, line in rows for at, cell in enumerate(_cells(line, separator))]
    with_comma = [(number, cell) for number, _, cell in cells if "," in cell and _is_number(cell)]
    has_points = any("." in cell and _is_number(cell) for _, _, cell in cells)
    padded = [number for number, _, cell in cells if re.fullmatch(r"0\d+|-0", cell)]
    if separator == "," and padded and not (has_points or with_comma) and any(at > 2 for _, at, _ in cells):
        raise DataError(f"line {padded[0]} seems to use commas both between columns and as the decimal mark")
    # A program that writes three decimals writes them for every coordinate.
    has_whole = any(at in axes and cell.count(",") != 1 for _, at, cell in cells)
    may_be_thousands = has_whole and all(re.fullmatch(r"\W?[1-9]\d{0,2}(,\d{3})+", cell) for _, cell in with_comma)
    if with_comma and (has_points or may_be_thousands):
        number, cell = with_comma[0]
        advice = "save it with decimal points and no thousands marks"
        raise DataError(f"the commas in numbers such as {cell} on line {number} are ambiguous; {advice}")


def _load(lines: Iterable[NumberedLine], separator: Separator, columns: list[int]) -> NDArray[np.float64]:
    number, line, declared = 0, "", 0

    def rows() -> Iterator[str]:
        nonlocal number, line, declared
        for number, line in lines:  # noqa: B007 (a failure names the line)
            if len(line) < 16 and line.strip(_BLANK).isdigit():  # PTS puts a count before each scan
                declared += int(line.strip(_BLANK))
            elif not _is_comment(line):
                row, mark = line if separator == "," else line.replace(",", "."), separator or " "
                if '"' in line:
                    row = mark.join(cell.replace(",", ".").replace(mark, "_") for cell in _cells(line, separator))
                yield row if row.isascii() else row.replace("−", "-")

    try:
        table = np.loadtxt(rows(), delimiter=separator, usecols=columns, ndmin=2, comments=None)
    except ValueError as error:
        raise DataError(f"line {number} ({line.strip()[:60]}) is not a row of numbers like the others") from error
    check_count(max(declared, len(table)), len(table))
    return table


def read_text(path: Path, wanted: LabelColumn, given: Sequence[str], with_attributes: bool = False) -> Cloud:
    # Only numbers and a few column names are read, so a title in another encoding does no harm.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, line.rstrip("\n")) for number, line in enumerate(file, 1) if line.strip(_BLANK))
        head = list(islice(lines, _LINES_FOR_LAYOUT))
        if any("\0" in line for _, line in head):
            raise DataError("it is not UTF-8 text (it may be UTF-16 or binary); save it as UTF-8")
        separator, numeric, start = _layout(head)
        above, body = head[:start], [row for row in head[start:] if not _is_comment(row[1])]
        typical = [line for _, line in body if _shape_of(line)[1] == numeric]
        names = _header(above, typical[0], separator, given)
        rows = chain([row for row in above[-2:] if row[1].strip(_BLANK).isdigit()], body, lines)
        numbers = [column for column, is_number in enumerate(numeric) if is_number]
        if names is given and given and len(given) != len(numeric):  # it is transposed, or the names do not fit
            _refuse_ambiguous_commas(body, separator, numbers)
            # A row of ids from 0 was taken for pandas' numbering, if the names need one more.
            ids = [row for row in above[-1:] if len(given) == len(body) + 1 and _shape_of(row[1])[1] == numeric]
            return from_table(_load(chain(ids, rows), separator, numbers), wanted, given)
        if names:
            axes, label = [names.index(axis) for axis in "xyz"], label_position(names, wanted)
        else:
            firsts = [_cells(line, separator)[numbers[0]] for line in typical]
            counts_rows = any(firsts == [str(row + first) for row in range(max(4, len(firsts)))] for first in (0, 1))
            is_pandas_index = bool(above) and _cells(above[-1][1], separator)[:2] == ["", "0"]
            numbers = numbers[1:] if len(numbers) > 3 and (counts_rows or is_pandas_index) else numbers
            axes = numbers[:3]
            label = numbers[3] if wanted == AUTO and len(numbers) == 4 else label_position("_" * len(numeric), wanted)
        _refuse_ambiguous_commas(body, separator, axes)
        # Reading the last number too shows a row that was cut short.
        fields = [
            part
            for parts in attribute_fields(names[: len(numeric)] if with_attributes else ()).values()
            for part in parts
        ]
        others = [*map(names.index, fields), *([] if label is None else [label])]
        table = _load(rows, separator, [*axes, numbers[-1], *others])
    if not names:
        refuse_doubtful_layout(table[:, :3], len(numbers))
    labels, attributes = None if label is None else table[:, -1], dict(zip(fields, table.T[4:], strict=False))
    is_unnamed = not names and wanted == AUTO
    return Cloud(table[:, :3], labels, labels_are_unnamed=is_unnamed, attributes=attributes_in(attributes, fields))
