"""Finds a domain's samples in a folder: which files, in which split, of which class. It reads no sample."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from uda_lightning.data.notes import holds_only_notes, is_note, may_be_a_sample
from uda_lightning.errors import DataError, reading, some_of

SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation"), "val")
CLASS_NAMES_FILE = "shape_names.txt"


class Sample(NamedTuple):
    path: Path
    row: int | None = None  # in a file that stacks many samples
    label: str | int | None = None  # a class's name, or its number where the name is unknown
    split: str = "train"

    def __str__(self) -> str:
        return str(self.path) if self.row is None else f"{self.path} (index {self.row})"


@dataclass
class Catalog:
    samples: list[Sample] = field(default_factory=list)
    numbering: dict[int, str] = field(default_factory=dict)  # the names that the domain's own files give to numbers
    from_lists: bool = False
    lost_classes: dict[Path, list[Path]] = field(default_factory=dict)  # class folders whose files were all skipped

    def __add__(self, other: "Catalog") -> "Catalog":
        return Catalog(
            self.samples + other.samples,
            other.numbering | self.numbering,
            self.from_lists or other.from_lists,
            self.lost_classes | other.lost_classes,
        )


def class_name(folder: str) -> str:
    """macOS stores accents apart from their letters, and other systems joined."""
    return normalize("NFC", folder)


def read_lines(path: Path) -> list[str]:
    with reading(path):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise DataError("it is not UTF-8 text; save it as UTF-8") from error
        if "\0" in text:
            raise DataError("it is not UTF-8 text (it may be UTF-16); save it as UTF-8")
        return text.split("\n")


def _walk(root: Path, errors: list[DataError] | None, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = root.resolve()
    if real in ancestors:  # a link back up the tree
        return
    try:
        with reading(root):
            entries = sorted(os.scandir(root), key=lambda entry: entry.name)
    except DataError as error:
        if errors is None:
            raise
        errors.append(error)
        return
    for entry in entries:
        if entry.name.startswith((".", "__MACOSX", "@eaDir", "lost+found")):
            continue
        if entry.is_dir():
            yield from _walk(root / entry.name, errors, ancestors | {real})
        else:
            yield root / entry.name


def _samples_and_others(
    root: Path, suffixes: tuple[str, ...], errors: list[DataError] | None
) -> tuple[list[Path], list[Path]]:
    paths, samples, others = list(_walk(root, errors)), list[Path](), list[Path]()
    above_folders = {above for parts in {path.parts[:-1] for path in paths} for above in Path(*parts).parents}
    for path in paths:
        is_sample = path.name.lower().endswith(suffixes) and not is_note(path, above_folders)
        (samples if is_sample else others).append(path)
    # A part.step beside its part.stl is no loss.
    stems = {path.with_suffix("") for path in samples} if others else set()
    lost = [path for path in others if may_be_a_sample(path) and path.with_suffix("") not in stems]
    if lost and samples:
        kinds = some_of(sorted({path.suffix.lower() for path in lost}))
        warnings.warn(f"Skipped files in a format that is not read ({kinds}): {some_of(lost, 3)}.", stacklevel=3)
    return samples, others


def find_files(root: Path, suffixes: Iterable[str], errors: list[DataError] | None = None) -> list[Path]:
    """Every sample file under a folder, in sorted order, without hidden files and the notes kept beside data.

    A folder that cannot be listed is an error, which is added to `errors` if that is given and raised otherwise.
    """
    return _samples_and_others(root, tuple(suffixes), errors)[0]


def _lost_classes(top: Path, splits_first: bool, samples: list[Path], skipped: list[Path]) -> dict[Path, list[Path]]:
    """The folders that stand beside the classes under `top` and hold files, but no sample."""

    def class_folder(folder: Path) -> Path | None:
        level = folder.relative_to(top).parts if folder.is_relative_to(top) else ()
        if len(level) <= splits_first or (splits_first and level[0].lower() not in SPLIT_NAMES):
            return None
        return top.joinpath(*level[: 1 + splits_first])

    class_folders = {folder: class_folder(folder) for folder in {path.parent for path in samples + skipped}}
    found = {class_name(folder.name) for path in samples if (folder := class_folders[path.parent])}
    lost: dict[Path, list[Path]] = {}
    for path in skipped if found else ():
        if (folder := class_folders[path.parent]) and class_name(folder.name) not in found:
            lost.setdefault(folder, []).append(path)
    return {folder: files for folder, files in lost.items() if not holds_only_notes(folder, files)}


def _split_in_name(path: Path) -> str:
    """Shards carry their split in their name: train_0.h5, ply_data_test1.h5."""
    words = re.split(r"[^a-z]+", path.stem.lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")


def _share_subfolders(levels: list[tuple[str, ...]]) -> bool:
    """Splits do, since each holds the classes."""
    pairs = {level[:2] for level in levels if len(level) > 1}
    return len({second for _, second in pairs}) < len(pairs)


def scan_folder(
    root: Path,
    suffixes: Iterable[str],
    rows_of: Callable[[Path], list[int | None] | None] = lambda path: None,
    folders_are_classes: bool = True,
) -> Catalog:
    """Read `<class>/`, `<class>/<split>/`, `<split>/<class>/`, `<split>/` or a flat folder, or a single file.

    Args:
        root: The domain's folder.
        suffixes: The extensions of its samples.
        rows_of: For a file that stacks samples, each one's class number or None. For other files, None.
        folders_are_classes: False where folders only group the files.
    """
    if not root.exists():
        raise DataError(f"{root} does not exist.")
    folder = root if root.is_dir() else root.parent
    suffixes = tuple(suffixes)
    paths, skipped = _samples_and_others(root, suffixes, None) if root.is_dir() else ([root], [])
    if not paths:
        raise DataError(f"{root} has no files that end in {some_of(suffixes, 20)}.")
    levels = [path.parts[len(folder.parts) : -1] for path in paths]
    top = folder
    # One folder around everything, such as Office-31's images/, is not a class.
    while all(level[:1] == levels[0][:1] for level in levels) and (
        levels[0][:1] == ("images",) or all(len(level) > 1 and level[1].lower() not in SPLIT_NAMES for level in levels)
    ):
        if levels[0][0].lower() in SPLIT_NAMES:
            break
        top, levels = top / levels[0][0], [level[1:] for level in levels]
    # "train" is also one of VisDA's classes: a level holds splits only if it holds nothing else.
    names_at = [{level[depth].lower() for level in levels if len(level) > depth} for depth in (0, 1)]
    split_depth = next((depth for depth in (0, 1) if names_at[depth] and names_at[depth] <= SPLIT_NAMES.keys()), None)
    for names in names_at if split_depth is None else ():
        splits = names & SPLIT_NAMES.keys()
        if len(splits) > 1 or (splits and names_at[1] and (names is names_at[1] or _share_subfolders(levels))):
            strays = some_of(sorted(names - splits))
            raise DataError(f"{root} has folders beside its splits that are not train, val or test: {strays}.")

    catalog, labelled_by_folder = Catalog(), False
    if (folder / CLASS_NAMES_FILE).exists():
        listed = [class_name(line.strip()) for line in read_lines(folder / CLASS_NAMES_FILE) if line.strip()]
        catalog.numbering = dict(enumerate(listed))
    for path, level in zip(paths, levels, strict=True):
        folders = list(level)
        split = (
            SPLIT_NAMES[folders.pop(split_depth).lower()]
            if split_depth is not None and len(level) > split_depth
            else None
        )
        label = class_name(folders[0]) if folders and folders_are_classes else None
        rows = rows_of(path)
        labelled_by_folder |= label is not None and (rows is None or None in rows)
        if rows is None:
            catalog.samples.append(Sample(path, None, label, split or "train"))
            continue
        unnamed = {number for number in rows if number is not None and number not in catalog.numbering}
        if catalog.numbering and unnamed:
            raise DataError(f"{path} has labels that {CLASS_NAMES_FILE} does not name: {some_of(sorted(unnamed))}.")
        split = split or _split_in_name(path)
        catalog.samples += [
            Sample(path, row, label if number is None else catalog.numbering.get(number, number), split)
            for row, number in enumerate(rows)
        ]
    if skipped and labelled_by_folder:
        catalog.lost_classes = _lost_classes(top, split_depth == 0, paths, skipped)
    return catalog
