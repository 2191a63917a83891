"""Tells samples from the notes, lists and tables that are kept beside them."""

import re
from collections.abc import Container
from itertools import islice
from pathlib import Path

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_LABEL_SUFFIXES = (".label", ".seg")
_NEVER_SAMPLES = ("", ".db", ".ini", ".json", ".md", ".mtl", ".pdf", ".xml", ".yaml", ".yml")
_FEATURES_ENDING = ".features.npy"
_NOTE_NAME = re.compile(
    r"readme|licen[cs]e|notes?|sources|labels?|predictions|metadata|classes|\w*(shape_names|_files|_list)"
    r"|filelist|synsetoffset2category",
    re.IGNORECASE,
)
_NOTES_FOLDER = re.compile(r"(.*[ _-])?(split|list|label|annotation|meta|metadata|doc|note)s?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+−]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)")
_X_COLUMN = re.compile(r"(.*_|p|pos)?x([\W_].*)?|east(ing)?|points:0")
_LINES_READ, _LINES_JUDGED = 200, 5


def _first_rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        # Without its stray bytes, a cloud in UTF-16 is still seen to be one, and its reader says how to save it.
        lines = (re.sub("[\0\ufffd]", "", line).lower() for line in file if not line.startswith(("#", "//")))
        return list(islice(filter(None, (re.findall(r'[^\s,;"]+', line) for line in lines)), _LINES_READ))


def _is_table_of_samples(header: set[str], is_named_so: bool) -> bool:
    """Such a table may have as many numbers in a row as a cloud."""
    if not header & {"class", "label"}:
        return False
    return bool(header & {"path", "file", "filename"}) or (is_named_so and not any(map(_X_COLUMN.fullmatch, header)))


def _holds_points(rows: list[list[str]]) -> bool:
    # Titles come first, so the later lines tell.
    are_points = [sum(bool(_NUMBER.fullmatch(cell)) for cell in row) >= 3 for row in rows[-_LINES_JUDGED:]]
    return 2 * sum(are_points) > len(are_points)


def is_note(path: Path, above_folders: Container[Path]) -> bool:
    """A text file that is named like a note, or has words and lies beside folders, is one unless it holds points."""
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return path.name.lower().endswith(_FEATURES_ENDING)
    is_named_so = bool(_NOTE_NAME.fullmatch(path.stem))
    if not is_named_so and path.parent not in above_folders:
        return False
    try:
        rows = _first_rows(path)
    except OSError:
        return False  # it may be a cloud, and its reader will name the cause
    if rows and _is_table_of_samples(set(rows[0]), is_named_so):
        return True
    has_words = any(not _NUMBER.fullmatch(cell) for row in rows for cell in row)
    return (is_named_so or has_words) and not _holds_points(rows)


def may_be_a_sample(path: Path) -> bool:
    """Whether a file that is not read could be a sample in another format."""
    is_side_file = path.suffix.lower() in (*_NEVER_SAMPLES, *_TEXT_SUFFIXES, *_LABEL_SUFFIXES)
    return not is_side_file and not path.name.lower().endswith(_FEATURES_ENDING)


def holds_only_notes(folder: Path, files: list[Path]) -> bool:
    """As ShapeNetPart's train_test_split and Office-Home's image_list do, beside the classes."""
    return bool(_NOTES_FOLDER.fullmatch(folder.name)) and not any(map(may_be_a_sample, files))
