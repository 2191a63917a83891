"""From a file's points to a network's input. Training and prediction share this, and checkpoints record it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.batches import Domain
from uda_lightning.data.points.attributes import check_names, comparable, width_of
from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.points.columns import parse_layout
from uda_lightning.data.points.meshes import sample_surface
from uda_lightning.data.points.readers import require_points
from uda_lightning.data.points.strays import far_outliers, valid_returns
from uda_lightning.errors import DataError, require
from uda_lightning.ops import farthest_points

UpAxis = Literal["x", "y", "z", "-x", "-y", "-z"]
Normalization = Literal["unit_ball", "centre", "none"]

MAX_SAMPLED_POINTS = 65_536
FEWEST_DENSE_POINTS = 1024  # that a virtual sensor works from
# Rotations, never mirror images: each row says which stored axis becomes x, y and z.
TO_Z_UP = {
    "z": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "y": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "x": ((0, 0, -1), (0, 1, 0), (1, 0, 0)),
    "-z": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "-y": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "-x": ((0, 0, 1), (0, 1, 0), (-1, 0, 0)),
}


class PreparedCloud(NamedTuple):
    points: NDArray[np.float32]  # (num_points, 3 + attributes), what the network sees
    originals: NDArray[np.float64]  # the same points in the file's coordinates
    labels: NDArray | None
    kept: NDArray[np.bool_]  # for each of the file's points or vertices, whether it was used
    extent: NDArray[np.float64]  # (3,), the size of what was kept, along the file's axes and in its units
    sampled_points: int  # fewer than the rows of `points` if some of those are repeats

    @property
    def file_points(self) -> int:
        return len(self.kept)

    @property
    def removed_points(self) -> int:
        return len(self.kept) - int(self.kept.sum())


def served_points(sampled_points: NDArray, fewest: int) -> int:
    """How many points of each dense cloud a sensor gets: as many as nearly all have. It fills in the rest itself."""
    return max(fewest, int(np.quantile(sampled_points, 0.1)))


@dataclass(frozen=True)
class PointPreparation:
    """Drop invalid returns and strays, centre and scale in float64, sample farthest points, and turn z up."""

    kind: ClassVar[str] = "points"

    num_points: int = 1024
    normalize: Normalization = "unit_ball"
    up_axis: UpAxis = "z"
    remove_strays: bool = True  # without it only NaN and infinite points are dropped
    columns: str | None = None  # the layout with which files are read
    attributes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(2 <= self.num_points <= MAX_SAMPLED_POINTS, f"num_points must be from 2 to {MAX_SAMPLED_POINTS}.")
        require(self.normalize in get_args(Normalization), f"normalize must be one of {get_args(Normalization)}.")
        require(self.up_axis in TO_Z_UP, f"An up axis must be one of {tuple(TO_Z_UP)}.")
        parse_layout(self.columns)
        object.__setattr__(self, "attributes", check_names(self.attributes))

    @property
    def width(self) -> int:
        return 3 + width_of(self.attributes)

    def for_domains(self, up_axes: Sequence[UpAxis], columns: Sequence[str | None]) -> dict[Domain, "PointPreparation"]:
        each = zip(Domain, up_axes, columns, strict=True)
        return {domain: replace(self, up_axis=axis, columns=layout) for domain, axis, layout in each}

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. Programs around exported models expect four keys, so defaults add none."""
        settings = {"kind": self.kind, **asdict(self)}
        if self.remove_strays:
            del settings["remove_strays"]
        return {name: value for name, value in settings.items() if value or name not in ("columns", "attributes")}

    def dense(self) -> "PointPreparation":
        """For a virtual sensor. Farthest points are nested, so the first `num_points` still cover the shape."""
        return replace(self, num_points=min(max(FEWEST_DENSE_POINTS, 4 * self.num_points), MAX_SAMPLED_POINTS))

    def _kept(self, cloud: Cloud) -> NDArray[np.bool_]:
        if not self.remove_strays or cloud.faces is not None:
            return cloud.is_finite()
        kept = valid_returns(cloud)
        kept[kept] = ~far_outliers(cloud.points if kept.all() else cloud.points[kept])
        return kept

    def __call__(self, cloud: Cloud) -> PreparedCloud:
        if self.attributes and cloud.faces is not None:
            raise DataError("it is a mesh, and the points that are sampled from one have no attributes")
        kept = self._kept(cloud)
        require_points(cloud, kept)
        surface = cloud if cloud.faces is None else sample_surface(cloud, 8 * self.num_points)
        rows = np.flatnonzero(kept) if cloud.faces is None else np.arange(len(surface.points))
        # Farthest-point sampling costs N a point. A random subset this much larger covers the shape as well.
        enough = max(MAX_SAMPLED_POINTS, 4 * self.num_points)
        if len(rows) > enough:
            rows = np.sort(np.random.default_rng(0).choice(len(rows), enough, replace=False))
        points = surface.points.T.take(rows, axis=1).T
        centre = points.mean(0)
        radius = np.linalg.norm(points - centre, axis=1).max()
        if not np.ptp(points, axis=0).any():
            raise DataError("all of its points are in one place")
        if not radius < 1e30:
            raise DataError("its coordinates are too large to be real")
        if self.normalize == "none" and np.abs(centre).max() > 1000 * radius:
            raise DataError("it lies too far from the origin for float32; set normalize to centre or unit_ball")

        rows, sampled = rows[farthest_points(points, self.num_points)], min(len(rows), self.num_points)
        originals = surface.points[rows]
        placed = originals if self.normalize == "none" else originals - centre
        scaled = placed / radius if self.normalize == "unit_ball" else placed
        upright = scaled @ np.array(TO_Z_UP[self.up_axis], np.float64).T
        labels = None if surface.labels is None else surface.labels[rows]
        extent = np.ptp(cloud.points.T.compress(kept, axis=1), axis=1)
        attributes = comparable(surface.attributes, self.attributes, rows, TO_Z_UP[self.up_axis][2])
        return PreparedCloud(
            np.hstack([upright.astype(np.float32), attributes]), originals, labels, kept, extent, sampled
        )
