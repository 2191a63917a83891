"""A virtual sensor, which shows whole clouds as a depth camera, a fused scan or a LiDAR would see them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from uda_lightning.data import IGNORED
from uda_lightning.data.points.preparation import FEWEST_DENSE_POINTS, Normalization
from uda_lightning.errors import require
from uda_lightning.ops import full_precision, gather_points
from uda_lightning.ops.geometry import are_clouds, centre_and_radius
from uda_lightning.ops.scanning import ScanSettings, densify, scan


class Range(NamedTuple):
    """With this probability a setting is drawn evenly between its limits. Otherwise it is 0."""

    probability: float
    low: float
    high: float


ANY_SENSOR = {
    "elevation": Range(1.0, 0.05, 0.95),
    "closeness": Range(1.0, 0.2, 0.6),
    "bottom_cut": Range(0.6, 0.0, 0.75),
    "side_cut": Range(0.5, 0.0, 0.6),
    "occluder": Range(0.45, 0.0, 0.8),
    "scan_lines": Range(0.08, 4.0, 16.0),
    "thinning": Range(0.2, 0.0, 3.0),
    "noise": Range(0.8, 0.0, 0.05),
    "waviness": Range(0.5, 0.0, 0.06),
    "flying": Range(0.4, 0.0, 0.8),
    "floor": Range(0.12, 0.0, 0.15),
    "neighbour": Range(0.12, 0.8, 1.4),
    "tilt": Range(1.0, 0.0, 0.15),
    "stretch": Range(1.0, 0.1, 0.1),
}
# For clouds that are scans already, and must keep their class.
SECOND_LOOK = {
    "elevation": Range(1.0, -1.5, 1.5),
    "side_cut": Range(1.0, 0.0, 0.35),
    "noise": Range(1.0, 0.0, 0.03),
    "tilt": Range(1.0, 0.05, 0.05),
    "stretch": Range(1.0, 0.15, 0.15),
}
NOT_CLOUDS = "scan_like is for point clouds of shape (points, 3): set it to 0."
_VIEWPOINT_THRESHOLDS = (0.12, 0.7, 0.85)  # 12% of the clouds stay whole, and 58% are seen from one place


def draw_settings(ranges: dict[str, Range], count: int, device: torch.device) -> Tensor:
    """A row of `ScanSettings` for each of `count` scans. A setting without a range is 0."""
    draws = torch.rand(len(ScanSettings._fields), 2, count, device=device)
    columns = []
    for name, (chance, place) in zip(ScanSettings._fields, draws, strict=True):
        probability, low, high = ranges.get(name, Range(0, 0, 0))
        columns.append((low + (high - low) * place) * (chance < probability))
    return torch.stack(columns, 1)


def any_sensor(count: int, device: torch.device) -> Tensor:
    """Settings that run from whole clouds, through fused scans, to noisy fragments of one view."""
    settings, chance = draw_settings(ANY_SENSOR, count, device), torch.rand(count, device=device)
    settings[:, 0] = sum(chance > threshold for threshold in _VIEWPOINT_THRESHOLDS)
    return settings * (settings[:, :1] > 0)


@dataclass
class VirtualSensor:
    """Scans a batch of clouds `(B, M, 3)` with z up. Attributes and per-point labels follow their points.

    Args:
        probability: That a cloud is scanned.
        num_points: The points of a scan; M by default. A denser input gives a truer scan.
        normalize: `unit_ball` gives a scan the centre and the radius that its cloud had, `centre` only the centre.
        settings: Rows of `ScanSettings` to draw from, as `fit_sensor` gives them. By default, any sensor's.

    Example:
        >>> scans, labels = VirtualSensor(num_points=256)(clouds, labels)
    """

    probability: float = 1.0
    num_points: int | None = None
    normalize: Normalization = "unit_ball"
    settings: Tensor | None = None

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1, "scan_like is a probability, from 0 to 1.")

    def _draw(self, points: Tensor) -> Tensor:
        if self.settings is None:
            return any_sensor(len(points), points.device)
        return self.settings.to(points.device)[torch.randint(len(self.settings), (len(points),), device=points.device)]

    def _dense_size(self) -> int:
        return FEWEST_DENSE_POINTS

    @full_precision
    def scan_with(self, points: Tensor, settings: Tensor) -> tuple[Tensor, Tensor]:
        """Each cloud's scan by its own row of settings, and the point that each came from, or -1 for the floor."""
        points = points.mT.contiguous().mT  # with each axis in one run of memory, the arithmetic vectorises
        count, (centre, radius) = self.num_points or points.shape[1], centre_and_radius(points)
        dense, parents = densify((points - centre) / radius, self._dense_size())
        scanned, origins = scan(dense, ScanSettings(*settings.to(points.dtype)[..., None].unbind(1)), count)
        new_centre, new_radius = centre_and_radius(scanned)
        scanned = scanned if self.normalize == "none" else scanned - new_centre
        scanned = scanned / new_radius if self.normalize == "unit_ball" else scanned
        return (scanned * radius + centre).contiguous(), torch.where(
            origins < 0, -1, parents.gather(1, origins.clamp_min(0))
        )

    def __call__(self, points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Labels are `(B,)` or `(B, M)`. Points of the floor get `IGNORED`."""
        require(are_clouds(points), NOT_CLOUDS)
        is_scanned = torch.rand(len(points), 1, device=points.device) < self.probability
        scanned, origins = self.scan_with(points[..., :3], self._draw(points) * is_scanned)
        if points.shape[2] > 3:
            scanned = torch.cat([scanned, gather_points(points[..., 3:], origins.clamp_min(0))], -1)
        if labels.ndim == 2:
            labels = labels.gather(1, origins.clamp_min(0)).masked_fill(origins < 0, IGNORED)
        return scanned, labels


class SecondLook(VirtualSensor):
    """Crops a scan a little more, and adds some noise, tilt and stretch. Arguments are as for `VirtualSensor`."""

    def _draw(self, points: Tensor) -> Tensor:
        return draw_settings(SECOND_LOOK, len(points), points.device)

    def _dense_size(self) -> int:
        return 0
