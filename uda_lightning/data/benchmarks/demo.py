"""The demo's data: furniture made of boxes, and simulated scans of other pieces of the same kinds."""

import tempfile
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.random import Generator
from numpy.typing import NDArray

from uda_lightning.data.batches import Domain
from uda_lightning.data.catalog import CLASS_NAMES_FILE, Catalog
from uda_lightning.data.points.datamodule import PointCloudDataModule
from uda_lightning.errors import require
from uda_lightning.writing import cache_folder

Box = tuple[float, float, float, float, float, float]  # from x, y, z to x, y, z
_STORED_POINTS = 512


def _legs(width: float, depth: float, height: float, side: float) -> list[Box]:
    return [(x, y, 0, x + side, y + side, height) for x in (0, width - side) for y in (0, depth - side)]


def _table(size: Callable[[float, float], float]) -> list[Box]:
    width, depth, height = size(0.8, 1.8), size(0.6, 1.0), size(0.45, 0.8)
    return [(0, 0, height, width, depth, height + 0.04), *_legs(width, depth, height, size(0.04, 0.1))]


def _chair(size: Callable[[float, float], float]) -> list[Box]:
    width, depth, seat = size(0.4, 0.6), size(0.4, 0.6), size(0.35, 0.5)
    back: Box = (0, 0, seat, width, 0.04, seat + size(0.25, 0.6))
    return [(0, 0, seat, width, depth, seat + 0.05), back, *_legs(width, depth, seat, size(0.03, 0.06))]


def _sofa(size: Callable[[float, float], float]) -> list[Box]:
    width, depth, seat, arm = size(1.3, 2.3), size(0.7, 1.0), size(0.3, 0.45), size(0.1, 0.25)
    arms: list[Box] = [(x, 0, seat, x + arm, depth, seat + 0.2) for x in (0, width - arm)]
    return [(0, 0, 0, width, depth, seat), (0, 0, seat, width, 0.2, seat + size(0.3, 0.5)), *arms]


def _bed(size: Callable[[float, float], float]) -> list[Box]:
    width, length, height = size(0.9, 1.8), size(1.9, 2.2), size(0.3, 0.6)
    return [(0, 0, 0, width, length, height), (0, 0, height, width, 0.08, height + size(0.2, 0.7))]


def _shelf(size: Callable[[float, float], float]) -> list[Box]:
    width, depth, height = size(0.6, 1.3), size(0.25, 0.45), size(0.9, 2.0)
    boards: list[Box] = [(0, 0, z, width, depth, z + 0.03) for z in np.linspace(0, height, int(size(3, 7)))]
    return [(0, 0, 0, 0.03, depth, height), (width - 0.03, 0, 0, width, depth, height), *boards]


def _cabinet(size: Callable[[float, float], float]) -> list[Box]:
    width, depth, feet = size(0.5, 1.4), size(0.35, 0.6), size(0.02, 0.2)
    return [(0, 0, feet, width, depth, size(0.7, 1.8)), *_legs(width, depth, feet, 0.05)]


_KINDS = {"bed": _bed, "cabinet": _cabinet, "chair": _chair, "shelf": _shelf, "sofa": _sofa, "table": _table}


def _surface(boxes: list[Box], random: Generator, count: int) -> NDArray:
    corners = np.array(boxes).reshape(-1, 2, 3)
    extents = corners[:, 1] - corners[:, 0]
    areas = (extents.prod(1, keepdims=True) / extents).ravel()  # of the faces across x, y and z
    box, axis = np.divmod(random.choice(areas.size, count, p=areas / areas.sum()), 3)
    within = random.random((count, 3))
    within[np.arange(count), axis] = random.integers(2, size=count)
    return corners[box, 0] + within * extents[box]


def _scan(points: NDArray, random: Generator) -> NDArray:
    """What a depth camera would keep: the nearest surface in each pixel, with noise along its line of sight."""
    turn, tilt = random.uniform(0, 2 * np.pi), random.uniform(0.2, 0.7)
    towards = np.array([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)])
    across = np.array([-np.sin(turn), np.cos(turn), 0])
    size = np.ptp(points, axis=0).max()
    pixels = np.floor(points @ np.stack([across, np.cross(towards, across)], axis=1) * (28 / size)).astype(int)
    nearest_first = np.argsort(-points @ towards)
    seen = points[nearest_first[np.unique(pixels[nearest_first] @ (1000, 1), return_index=True)[1]]]
    return seen + random.normal(0, 0.015 * size, (len(seen), 1)) * towards


def _shape(kind: str, scanned: bool, random: Generator) -> NDArray:
    points = _surface(_KINDS[kind](random.uniform), random, 6000 if scanned else _STORED_POINTS)
    return random.permutation(_scan(points, random)) if scanned else points


def write_demo_files(
    source: str | PathLike[str], target: str | PathLike[str], per_class: int = 40, seed: int = 0
) -> dict[Path, str]:
    """Generate furniture of six kinds, as whole shapes and as scans, in files like a user's own.

    Args:
        source: A new folder for the whole shapes, which gets a folder for each class.
        target: A new folder for the scans, whose names say nothing of their classes.
        per_class: How many files of each class each folder gets.
        seed: Another one gives other pieces.

    Returns:
        Each scan's true class, by its path.
    """
    require(not Path(source).exists() and not Path(target).exists(), f"{source} and {target} must be new folders.")
    random, classes = np.random.default_rng([seed, 2]), {}
    Path(target).mkdir(parents=True)
    for kind in _KINDS:
        Path(source, kind).mkdir(parents=True)
        for number in range(per_class):
            np.save(Path(source, kind, f"{number}.npy"), _shape(kind, False, random))
    for number, kind in enumerate(random.permutation(list(_KINDS) * per_class).tolist()):
        np.save(path := Path(target, f"scan_{number:04}.npy"), _shape(kind, True, random))
        classes[path] = kind
    return classes


def write_shapes(folder: Path, scanned: bool, counts: dict[str, int], seed: int) -> None:
    """HDF5 shards with `counts[split]` clouds of each kind."""
    import h5py

    random = np.random.default_rng([seed, scanned])
    for split, count in counts.items():
        labels = np.tile(np.arange(len(_KINDS)), count)
        clouds = [np.resize(_shape(list(_KINDS)[label], scanned, random), (_STORED_POINTS, 3)) for label in labels]
        with h5py.File(folder / f"{split}_0.h5", "w") as file:
            file["data"], file["label"] = np.array(clouds, np.float32), labels
    (folder / CLASS_NAMES_FILE).write_text("\n".join(_KINDS) + "\n")


class DemoShapes(PointCloudDataModule):
    """Six kinds of generated furniture: whole CAD-like shapes as the source, one-sided noisy scans as the target.

    Args:
        shapes_per_class: Training shapes of each kind in each domain. Half as many again are for testing.
    """

    def __init__(self, shapes_per_class: int = 160, **kwargs: Any) -> None:
        super().__init__("cad", "scans", per_point=False, **kwargs)
        self.counts = {"train": shapes_per_class, "test": max(1, shapes_per_class // 2)}

    def scan(self, location: Path, domain: Domain) -> Catalog:
        folder = cache_folder() / f"demo_{location.name}_{self.counts['train']}"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    Path(scratch, "shapes").mkdir()
                    write_shapes(Path(scratch, "shapes"), domain is Domain.TARGET, self.counts, seed=0)
                    Path(scratch, "shapes").replace(folder)
        return super().scan(folder, domain)
