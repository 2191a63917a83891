"""Finds a benchmark on disk, unpacking or downloading it first if need be."""

import shutil
import subprocess
import tarfile
import tempfile
import textwrap
import warnings
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from uda_lightning.data.catalog import Catalog
from uda_lightning.errors import DataError, reading


@dataclass(frozen=True)
class Download:
    name: str  # of the file on disk
    url: str
    md5: str | None = None


def google_drive(name: str, file_id: str, resource_key: str | None = None) -> Download:
    if resource_key is None:
        return Download(name, f"https://drive.google.com/uc?id={file_id}")
    # gdown rebuilds a Drive link from its id alone, which loses the key. This address serves the file directly.
    query = f"id={file_id}&export=download&confirm=t&resourcekey={resource_key}"
    return Download(name, f"https://drive.usercontent.google.com/download?{query}")


def _transfer(download: Download, path: Path) -> None:
    if download.url.startswith("https://drive.google.com/"):
        import gdown

        gdown.download(download.url, str(path), use_cookies=False)
    else:
        import pooch

        known_hash = None if download.md5 is None else f"md5:{download.md5}"
        pooch.retrieve(download.url, known_hash, path.name, path.parent, progressbar=True)
    with path.open("rb") as file:
        if file.read(100).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise DataError("the server sent a web page in place of the file, as it does to ask for a login or a wait")


def fetch(download: Download, folder: Path, allowed: bool) -> Path:
    """The file in `folder`, downloaded if it is not there yet."""
    path = folder / download.name
    if path.exists():
        return path
    cause = "downloading is off"
    if allowed:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder, prefix=".download") as scratch:
                _transfer(download, Path(scratch, download.name))
                return Path(scratch, download.name).replace(path)
        except Exception as error:
            kind = "" if isinstance(error, DataError) else type(error).__name__
            detail = textwrap.shorten(str(error), 500).rstrip(".")
            cause = f"the download failed ({': '.join(filter(None, [kind, detail]))})"
    raise DataError(
        f"{download.name} is not in {folder.absolute()}, and {cause}.\n"
        f"Fetch it from {download.url}\n"
        f"and save it as {path.absolute()}, or set root to the archive or the unpacked folder."
    )


def unpack(archive: Path, destination: Path) -> None:
    """Unpack into a folder that appears only when it is complete."""
    with reading(archive), tempfile.TemporaryDirectory(dir=destination.parent, prefix=".unpack") as scratch:
        content = Path(scratch, "content")
        content.mkdir()
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(content)
        elif tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tarred:
                tarred.extractall(content, filter="data")
        elif archive.suffix.lower() != ".rar":
            raise DataError("it is not a complete zip or tar archive; delete it and fetch it again")
        elif program := shutil.which("bsdtar"):
            done = subprocess.run([program, "-xf", archive.absolute(), "-C", content], capture_output=True)
            if done.returncode:
                raise DataError(f"bsdtar failed ({textwrap.shorten(done.stderr.decode(errors='replace'), 500)})")
        else:
            raise DataError(
                f"Python cannot unpack RAR; install bsdtar, or unpack it into {destination.parent} yourself"
            )
        content.replace(destination)


def _find(root: Path, spellings: Sequence[str]) -> Path | None:
    """Archives wrap their content in a folder or two, and people add one of their own."""
    for wrappers in ("", "*/", "*/*/"):
        for spelling in spellings:
            for path in sorted(root.glob(wrappers + spelling)):
                if path.is_dir() and not any(part.startswith((".", "__")) for part in path.relative_to(root).parts):
                    return path
    return None


def locate(root: Path, spellings: Sequence[str], download: Download, allowed: bool) -> Path:
    """The folder with one of these names, under a root that is a folder or an archive, or does not exist yet."""
    if root.is_dir() and (found := _find(root, spellings)):
        return found
    folder = root.parent if root.is_file() else root
    unpacked = folder / f"{(root.name if root.is_file() else download.name).partition('.')[0]}_unpacked"
    if not unpacked.exists():
        if not root.is_file() and not allowed:
            fetch(download, folder, allowed)  # raises unless the archive is there, before any folder is made
        with reading(root):
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / ".lock").acquire()  # processes of one run, and other runs, all come here
        with lock:
            if not unpacked.exists():
                unpack(root if root.is_file() else fetch(download, folder, allowed), unpacked)
    if found := _find(unpacked, spellings):
        return found
    raise DataError(f"{unpacked} has no folder called {spellings[0]}. Is it from {download.url} ?")


def check_counts(name: str, catalog: Catalog, published: dict[str, int]) -> Catalog:
    """Most benchmarks publish no checksum, so their counts stand in."""
    found = Counter(sample.split for sample in catalog.samples)
    if any(found[split] != count for split, count in published.items()):
        warnings.warn(
            f"{name} has {dict(found)} samples where {published} are published, so scores will not be comparable.",
            stacklevel=2,
        )
    return catalog
