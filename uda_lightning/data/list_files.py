"""List files: a path and a class number on each line, often written on someone else's machine."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from uda_lightning.data.catalog import Catalog, Sample, class_name, read_lines
from uda_lightning.errors import DataError

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".list")


def _spellings(name: str) -> set[str]:
    """Office-Home's fourth folder is Real World, Real_World, RealWorld or real_world."""
    return {name, name.replace("_", " "), name.replace(" ", "_"), name.replace("RealWorld", "Real World")}


class Locator:
    """Finds listed paths under some folders, dropping as few of their leading parts as it can.

    The first path decides how all the others are read, so that no line can silently land in another domain.
    """

    def __init__(self, roots: list[Path], source: Path) -> None:
        self.roots, self.source = roots, source
        self.mappings: dict[tuple[str, ...], Path] = {}

    def __call__(self, listed: str, line: int) -> Path:
        parts = PurePosixPath(listed.replace("\\", "/")).parts
        known = next((prefix for prefix in self.mappings if parts[: len(prefix)] == prefix), None)
        if known is not None:
            path = self.mappings[known].joinpath(*parts[len(known) :])
            if path.is_file():
                return path
            raise DataError(f"Line {line} of {self.source} names {listed}, but {path} does not exist.")
        # At least the class folder must match as well as the file: frame_0001.jpg is in every folder of Office-31.
        for dropped in range(max(1, len(parts) - 1)):
            for root in self.roots:
                for first in sorted(_spellings(parts[dropped]), key=lambda name: name != parts[dropped]):
                    path = root.joinpath(first, *parts[dropped + 1 :])
                    if path.is_file():
                        respelt = first != parts[dropped]
                        self.mappings[parts[: dropped + respelt]] = root / first if respelt else root
                        return path
        raise DataError(
            f"Line {line} of {self.source} names {listed}, which is not under {self.roots[0]}. "
            "Set root to the folder that holds the listed files."
        )


def _entry(line: str, suffixes: tuple[str, ...]) -> tuple[str, str] | None:
    """A line's path and what follows it. Paths may hold spaces and commas, so the extension marks the end."""
    if line.startswith('"'):
        separator = re.match(r'"(?:[^"]|"")*"(.?)', line)
        cells = next(csv.reader([line], delimiter=separator[1] if separator and separator[1] else ","))
        return (cells[0], " ".join(cells[1:]).strip()) if cells[0].lower().endswith(suffixes) else None
    endings = "|".join(map(re.escape, suffixes))
    match = re.fullmatch(rf"(.*(?:{endings}))(?:[\s,;]+(.*))?", line, re.IGNORECASE)
    return (match[1], (match[2] or "").strip(' ,;"\t')) if match else None


def read_list(path: Path, suffixes: Iterable[str], root: Path | None = None, split: str = "train") -> Catalog:
    """Classes take their folders' names where folders and numbers agree, so two lists may number them differently."""
    suffixes = tuple(suffixes)
    locate = Locator([root] if root else [path.parent, path.absolute().parent.parent], path)
    entries: list[tuple[Path, int | None]] = []
    for number, raw in enumerate(read_lines(path), 1):
        line = raw.strip()
        if not line.strip(",;\x1a") or line.startswith("#"):
            continue
        entry = _entry(line, suffixes)
        if entry is None:
            if entries or re.search(r"[\\/].*\s\d+$", line):
                raise DataError(f"Line {number} of {path} is not a sample's path and its class number: {line[:80]}")
            continue  # a title or a header
        if entry[1] and not re.fullmatch(r"-?\d+([.,]0+)?", entry[1]):
            raise DataError(f"Line {number} of {path} has '{entry[1]}' where a class number belongs.")
        label = int(re.split("[.,]", entry[1])[0]) if entry[1] else -1
        entries.append((locate(entry[0], number), label if label >= 0 else None))
    if not entries:
        raise DataError(f"{path} lists no files that end in {', '.join(suffixes)}.")

    pairs = {(label, class_name(file.parent.name)) for file, label in entries if label is not None}
    one_to_one = len(pairs) == len({label for label, _ in pairs}) == len({name for _, name in pairs})
    numbering = dict(sorted(pairs)) if one_to_one else {}
    samples = [
        Sample(file, None, None if label is None else numbering.get(label, label), split) for file, label in entries
    ]
    return Catalog(samples, numbering, from_lists=True)
