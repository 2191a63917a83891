"""List files: a path and a class number on each line, often written on someone else's machine."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from itertools import chain, groupby, takewhile
from pathlib import Path
from typing import NamedTuple

from uda_lightning.data.catalog import Catalog, Sample, class_name, read_lines
from uda_lightning.data.list_paths import Locator, parts_of, refuse_another_domain
from uda_lightning.errors import DataError, some_of

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".list")
_RELABELLED_SHARE = 0.2  # with more lines against their folders, the folders are not taken for classes


class _Line(NamedTuple):
    number: int
    listed: str
    label: int | None


def _entry(line: str, suffixes: tuple[str, ...]) -> tuple[str, str] | None:
    """A line's path and what follows it. Paths may hold spaces and commas, so the extension marks the end."""
    if line.startswith('"'):
        separator = re.match(r'"(?:[^"]|"")*"(.?)', line)
        cells = next(csv.reader([line], delimiter=separator[1] if separator and separator[1] else ","))
        return (cells[0], " ".join(cells[1:]).strip()) if cells[0].lower().endswith(suffixes) else None
    endings = "|".join(map(re.escape, suffixes))
    match = re.fullmatch(rf"(.*(?:{endings}))(?:[\s,;]+(.*))?", line, re.IGNORECASE)
    return (match[1], (match[2] or "").strip(' ,;"\t')) if match else None


def _lines(path: Path, suffixes: tuple[str, ...]) -> list[_Line]:
    lines: list[_Line] = []
    for number, raw in enumerate(read_lines(path), 1):
        line = raw.strip()
        if not line.strip(",;\x1a") or line.startswith("#"):
            continue
        entry = _entry(line, suffixes)
        if entry is None:
            if lines or re.search(r"[\\/].*\s\d+$", line):
                raise DataError(f"Line {number} of {path} is not a sample's path and its class number: {line[:80]}")
            continue  # a title or a header
        if entry[1] and not re.fullmatch(r"-?\d+([.,]0+)?", entry[1]):
            raise DataError(f"Line {number} of {path} has '{entry[1]}' where a class number belongs.")
        if not entry[1] and re.match(r"\d+([,;\t]| +[./\\])", entry[0]):
            raise DataError(f"Line {number} of {path} has a number before its path. Put the class number after it.")
        label = int(re.split("[.,]", entry[1])[0]) if entry[1] else -1
        lines.append(_Line(number, entry[0], label if label >= 0 else None))
    if not lines:
        raise DataError(f"{path} lists no files that end in {', '.join(suffixes)}.")
    return lines


def _folders_of_numbers(counts: Counter[tuple[int, str]]) -> dict[int, str]:
    """Pairs each number with the folder that it mostly stands for, commonest first. A tie pairs nothing."""
    folder_sizes: Counter[str] = Counter()
    for (_, folder), count in counts.items():
        folder_sizes[folder] += count
    names: dict[int, str] = {}
    for count, pairs in groupby(counts.most_common(), key=lambda item: item[1]):
        taken = set(names.values())
        free = [(label, folder) for (label, folder), _ in pairs if label not in names and folder not in taken]
        claims = Counter(chain.from_iterable(free))
        names |= {
            label: folder
            for label, folder in free
            if claims[label] == claims[folder] == 1 and 2 * count >= folder_sizes[folder]
        }
    return names


def _numbering(path: Path, lines: list[_Line], files: list[Path]) -> dict[int, str]:
    """The classes' names, or nothing where the folders are not the classes."""
    labelled = [
        (line.number, line.label, class_name(file.parent.name))
        for line, file in zip(lines, files, strict=True)
        if line.label is not None
    ]
    names = _folders_of_numbers(Counter((label, folder) for _, label, folder in labelled))
    odd = [number for number, label, folder in labelled if names.get(label) != folder]
    if not odd:
        return dict(sorted(names.items()))
    if len(names) < 2 or 2 * len(odd) > len(labelled):
        return {}
    # One changed line can leave two in doubt, where each class has only one.
    if len(odd) > max(2, _RELABELLED_SHARE * len(labelled)):
        warnings.warn(
            f"Numbers and folders disagree on {len(odd)} of {len(labelled)} lines of {path}, so its classes have no "
            "names. The other domain must number its classes in the same way.",
            stacklevel=3,
        )
        return {}
    warnings.warn(
        f"In {path}, these lines have a number that is not their folder's alone: {some_of(odd)}. "
        "The number decides their class.",
        stacklevel=3,
    )
    return {label: names.get(label, str(label)) for label in sorted({label for _, label, _ in labelled})}


def read_list(path: Path, suffixes: Iterable[str], root: Path | None = None, split: str = "train") -> Catalog:
    """Classes take their folders' names where folders and numbers agree, so two lists may number them differently."""
    lines = _lines(path, tuple(suffixes))
    locate = Locator([root] if root else [path.parent, path.absolute().parent.parent], path)
    files = [locate(line.listed, line.number) for line in lines]
    numbering = _numbering(path, lines, files)

    firsts: dict[tuple[str, ...], tuple[int, Path]] = {}
    for line, file in zip(lines, files, strict=True):
        firsts.setdefault(parts_of(line.listed)[:-1], (line.number, file))
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*firsts, strict=False))))
    for folder, (number, file) in firsts.items():
        # The domain's folder is the one above the classes. Without class folders, it is the last that all lines share.
        below_domain = 1 if numbering else len(folder) - shared
        refuse_another_domain(folder, file.parent, below_domain, f"Line {number} of {path}")

    samples = [
        Sample(file, None, None if line.label is None else numbering.get(line.label, line.label), split)
        for line, file in zip(lines, files, strict=True)
    ]
    return Catalog(samples, numbering, from_lists=True)
