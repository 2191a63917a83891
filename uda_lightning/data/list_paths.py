"""Finds a list file's paths on this machine, and never in another domain's folder."""

import re
from itertools import takewhile
from pathlib import Path, PurePosixPath

from uda_lightning.data.catalog import SPLIT_NAMES, class_name
from uda_lightning.errors import DataError

_IN_ANY_DOMAIN = {"image", "images", "img", "imgs", "jpegimages", *SPLIT_NAMES}


def parts_of(listed: str) -> tuple[str, ...]:
    return PurePosixPath(listed.replace("\\", "/")).parts


def _plain(name: str) -> str:
    return re.sub(r"[ _-]", "", class_name(name).casefold())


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
        parts = parts_of(listed)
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


def _first_difference(listed: tuple[str, ...], found: Path, below_domain: int) -> tuple[str, Path] | None:
    """Going up from a listed folder and the one found for it, where they part in a way that may change the domain."""
    names = takewhile(lambda name: not re.fullmatch(r"/+|\.\.|\w:", name), reversed(listed))
    passed_domain = False
    for height, (name, folder) in enumerate(zip(names, [found, *found.parents], strict=False)):
        if _plain(name) != _plain(folder.name):
            # Above the domain's folder, another name is just another machine's, unless both folders are here.
            beside = folder.parent.joinpath(*listed[len(listed) - 1 - height :])
            return (name, folder) if not passed_domain or beside.is_dir() else None
        passed_domain |= height >= below_domain and _plain(name) not in _IN_ANY_DOMAIN
    return None


def refuse_another_domain(listed: tuple[str, ...], found: Path, below_domain: int, where: str) -> None:
    """Domains repeat each other's class and file names, so the folder that holds the classes must match too.

    Args:
        listed: The parts of a folder as the list gives it.
        found: The folder in which its files were found.
        below_domain: How many of the last parts lie inside the domain's folder.
        where: The line and the list, for the message.
    """
    difference = _first_difference(listed, found.absolute(), below_domain)
    if difference and _first_difference(listed, found.resolve(), below_domain):
        name, folder = difference
        raise DataError(
            f"{where} names a file in {name}, but the file found is in {folder}, which may be another domain. "
            f"Set root to the folder that holds {name}. If that folder was renamed, give it its old name again, "
            "or start the list's paths below it."
        )
