"""From a file's points to a scene: thinned on a grid, measured in its voxels, and sorted into cells."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.attributes import check_names, comparable, informative, width_of
from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.points.columns import parse_layout
from uda_lightning.data.points.preparation import TO_Z_UP, UpAxis
from uda_lightning.data.points.readers import require_points
from uda_lightning.data.points.strays import valid_returns
from uda_lightning.data.scenes import grids
from uda_lightning.errors import DataError, require

_GROUND_CELLS = (8, 40)  # voxels; a height is measured from the ground within three of these
HEIGHTS = len(_GROUND_CELLS)
_CORE_SHARE = 0.4  # of a tile, that is its own cell; the rest overlaps other tiles
_MOST_TILE_POINTS = 16_384
_SPACING_NEIGHBOURS, _SPACING_PATCH, _SPACING_PATCHES = 8, 20_000, 8
_MOST_VOXELS_HIGH = 60
FEWEST_TO_JUDGE = 1000  # points; a file from the edge of a survey may hold next to none


class Scene(NamedTuple):
    """`voxels` has the fields `inputs`, `rank` and `label`. A cell is a stretch of it."""

    voxels: NDArray
    cells: NDArray  # the fields `start`, `stop`, and the corners `low` and `high` on the ground


@dataclass(frozen=True)
class ScenePreparation:
    """Training and prediction share this, and checkpoints record it.

    A voxel's inputs are its mean place in voxels with z up, two heights above the ground, and its mean attributes.
    """

    kind: ClassVar[str] = "scenes"

    voxel_size: float
    num_points: int = 4096  # of a tile
    up_axis: UpAxis = "z"
    attributes: tuple[str, ...] = ()
    remove_strays: bool = True
    columns: str | None = None
    label_ids: tuple[int, ...] = ()  # that are written for the classes

    def __post_init__(self) -> None:
        require(self.voxel_size > 0, "voxel_size must be above 0.")
        require(64 <= self.num_points <= _MOST_TILE_POINTS, f"A tile's num_points must be 64 to {_MOST_TILE_POINTS}.")
        require(self.up_axis in TO_Z_UP, f"An up axis must be one of {tuple(TO_Z_UP)}.")
        object.__setattr__(self, "attributes", check_names(self.attributes))
        parse_layout(self.columns)

    @property
    def width(self) -> int:
        return 3 + HEIGHTS + width_of(self.attributes)

    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    def upright_points(self, cloud: Cloud) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The rows that are kept, and their places from the scene's lowest corner."""
        kept = valid_returns(cloud) if self.remove_strays else cloud.is_finite()
        require_points(cloud, kept)
        points = (cloud.points if kept.all() else cloud.points[kept]) @ np.array(TO_Z_UP[self.up_axis], np.float64).T
        points -= points.min(0)
        extent = points.max(0)
        if len(points) >= FEWEST_TO_JUDGE and extent[:2].max() < extent[2] / 100:
            raise DataError("it is far higher than it is wide. If x and y are degrees, project it to metres first")
        return np.flatnonzero(kept), points

    def __call__(self, cloud: Cloud, heading: float = 0.0) -> tuple[Scene, NDArray[np.int64]]:
        """Also gives each of the file's points its voxel, or -1. `heading` turns the grid of cells."""
        rows, points = self.upright_points(cloud)
        points /= self.voxel_size
        members, voxel_of = grids.groups(points, 1)
        counts = np.bincount(voxel_of)
        attributes = comparable(cloud.attributes, self.attributes, rows, TO_Z_UP[self.up_axis][2])
        filled = informative(cloud.attributes) if len(rows) >= FEWEST_TO_JUDGE else self.attributes
        if blank := [name for name in self.attributes if name not in filled]:
            raise DataError(f"its {blank[0]} is blank, and the model takes it. Train with other attributes, or none")
        means = [(np.bincount(voxel_of, column) / counts).astype(np.float32) for column in (*points.T, *attributes.T)]
        del points, attributes
        places = np.stack(means[:3], 1)
        heights = [np.arcsinh(grids.heights_above_ground(places, cell)) / 3 for cell in _GROUND_CELLS]

        order, starts = grids.even_cells(places[:, :2], round(_CORE_SHARE * self.num_points), heading)
        voxels = np.empty(
            len(order), [("inputs", np.float32, (self.width,)), ("rank", np.float32), ("label", np.int64)]
        )
        for place, column in enumerate([*means[:3], *heights, *means[3:]]):
            voxels["inputs"][:, place] = column[order]
        voxels["rank"] = grids.coarseness(places)[order]
        labels = cloud.labels if cloud.labels is not None and has_point_labels(cloud, rows) else None
        voxels["label"] = NO_LABEL if labels is None else labels[rows[members[order]]]

        corner = np.float32, (2,)
        cells = np.empty(len(starts), [("start", np.int64), ("stop", np.int64), ("low", *corner), ("high", *corner)])
        cells["start"], cells["stop"], ground = starts, np.append(starts[1:], len(order)), voxels["inputs"][:, :2]
        cells["low"], cells["high"] = np.minimum.reduceat(ground, starts), np.maximum.reduceat(ground, starts)
        new_place, owners = np.empty_like(order), np.full(len(cloud.points), -1)
        new_place[order] = np.arange(len(order))
        owners[rows] = new_place[voxel_of]
        return Scene(voxels, cells), owners


NO_LABEL = np.iinfo(np.int64).min


def has_point_labels(cloud: Cloud, rows: NDArray) -> bool:
    """A bare fourth column of a scene is most often an intensity, so it has to be named."""
    return cloud.labels is not None and not cloud.labels_are_unnamed and not np.mod(cloud.labels[rows], 1).any()


def natural_voxel_size(points: NDArray[np.float64]) -> float:
    """The width of a typical point's neighbourhood. A very dense scan gets more, or a tile would hold no context."""
    from scipy.spatial import KDTree

    order, starts = grids.even_cells(points[:, :2], _SPACING_PATCH)
    patches = np.split(order, starts[1:])
    patches = [np.unique(points[rows], axis=0) for rows in patches[:: 1 + len(patches) // _SPACING_PATCHES]]
    reaches = [KDTree(patch).query(patch[::8], [min(len(patch), 1 + _SPACING_NEIGHBOURS)])[0] for patch in patches]
    spacing = float(np.median(np.concatenate(reaches))) or float(points.max()) / 1000 or 1.0
    some = points[:: 1 + len(points) // 1_000_000]
    height = np.quantile(grids.heights_above_ground(some / spacing, _GROUND_CELLS[-1]), 0.99) * spacing
    return max(spacing, float(height) / _MOST_VOXELS_HIGH)
