"""From a file's points to a network's input. Training and prediction share this, and checkpoints record it."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.points.readers import surface_points
from uda_lightning.errors import DataError, require
from uda_lightning.ops import farthest_points

UpAxis = Literal["x", "y", "z", "-x", "-y", "-z"]
Normalization = Literal["unit_ball", "centre", "none"]

MAX_SAMPLED_POINTS = 65_536
# Rotations, never mirror images: each row says which stored axis becomes x, y and z.
_TO_Z_UP = {
    "z": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "y": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "x": ((0, 0, -1), (0, 1, 0), (1, 0, 0)),
    "-z": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "-y": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "-x": ((0, 0, 1), (0, 1, 0), (-1, 0, 0)),
}


class PreparedCloud(NamedTuple):
    points: NDArray[np.float32]  # (num_points, 3), what the network sees
    originals: NDArray[np.float64]  # the same points in the file's coordinates
    labels: NDArray | None


@dataclass(frozen=True)
class PointPreparation:
    """Drop invalid returns, centre and scale in float64, sample farthest points, and turn z up."""

    kind: ClassVar[str] = "points"

    num_points: int = 1024
    normalize: Normalization = "unit_ball"
    up_axis: UpAxis = "z"

    def __post_init__(self) -> None:
        require(2 <= self.num_points <= MAX_SAMPLED_POINTS, f"num_points must be from 2 to {MAX_SAMPLED_POINTS}.")
        require(self.normalize in get_args(Normalization), f"normalize must be one of {get_args(Normalization)}.")
        require(self.up_axis in _TO_Z_UP, f"An up axis must be one of {tuple(_TO_Z_UP)}.")

    def __call__(self, cloud: Cloud) -> PreparedCloud:
        surface = surface_points(cloud, mesh_samples=8 * self.num_points)
        rows = np.arange(len(surface.points))
        # Farthest-point sampling costs N a point. A random subset this much larger covers the shape as well.
        enough = max(MAX_SAMPLED_POINTS, 4 * self.num_points)
        if len(rows) > enough:
            rows = np.sort(np.random.default_rng(0).choice(len(rows), enough, replace=False))
        points = surface.points[rows]
        centre = points.mean(0)
        radius = np.linalg.norm(points - centre, axis=1).max()
        if not np.ptp(points, axis=0).any():
            raise DataError("all of its points are in one place")
        if not radius < 1e30:
            raise DataError("its coordinates are too large to be real")
        if self.normalize == "none" and np.abs(centre).max() > 1000 * radius:
            raise DataError("it lies too far from the origin for float32; set normalize to centre or unit_ball")

        rows = rows[farthest_points(points, self.num_points)]
        originals = surface.points[rows]
        placed = originals if self.normalize == "none" else originals - centre
        scaled = placed / radius if self.normalize == "unit_ball" else placed
        upright = scaled @ np.array(_TO_Z_UP[self.up_axis], np.float64).T
        return PreparedCloud(
            upright.astype(np.float32), originals, None if surface.labels is None else surface.labels[rows]
        )
