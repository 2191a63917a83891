"""The backbones for point clouds."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from uda_lightning import ops
from uda_lightning.errors import DataError, require
from uda_lightning.networks.factored import EdgeConv, PooledLinear
from uda_lightning.networks.heads import Linear, PointFeatures, PointHead, RowNorm


class PointBackbone(nn.Module):
    """Maps clouds `(B, N, 3)` to `(B, num_features)` or, with `per_point`, to `(B, N, num_features)`.

    A subclass implements `describe_points`, and can then be used by the methods that deform geometry.

    Args:
        point_width: Of each point's features from `describe_points`.
        pooled_width: Of the cloud's.
        per_point: Add a head that gives features for every point.
        head_widths: Its layers.
        dropout: Between those.
        attributes: How many values follow a point's three coordinates.
    """

    def __init__(
        self,
        point_width: int,
        pooled_width: int,
        per_point: bool = False,
        head_widths: Sequence[int] = (256, 256, 128),
        dropout: float = 0.5,
        attributes: int = 0,
    ) -> None:
        super().__init__()
        self.point_width, self.pooled_width, self.attributes = point_width, pooled_width, attributes
        self.head_widths, self.dropout = tuple(head_widths), dropout
        self.head = self.new_head() if per_point else None
        self.num_features = head_widths[-1] if per_point else pooled_width

    def new_head(self, outputs: int | None = None) -> PointHead:
        """A per-point head of this backbone's size."""
        return PointHead(self.point_width, self.pooled_width, self.head_widths, outputs, self.dropout)

    def describe_points(self, points: Tensor) -> PointFeatures:
        raise NotImplementedError

    def _check(self, points: Tensor) -> None:
        if points.ndim != 3 or points.shape[-1] != 3 + self.attributes:
            raise DataError(
                f"{type(self).__name__} takes clouds of shape (batch, points, {3 + self.attributes}), "
                f"not {tuple(points.shape)}."
            )

    def trunk(self, points: Tensor) -> PointFeatures:
        self._check(points)
        return self.describe_points(points)

    def task_features(self, features: PointFeatures) -> Tensor:
        return features.pooled if self.head is None else self.head(features)

    def forward(self, points: Tensor) -> Tensor:
        return self.task_features(self.trunk(points))


class DGCNN(PointBackbone):
    """Dynamic graph CNN (Wang et al., 2019) in an exact factored form. The defaults are the PTSFA paper's.

    Args:
        widths: The EdgeConv layers. Each rebuilds the graph in its input's space.
        pooled_width: The width of the layer whose maximum over points describes the cloud.
        k: Neighbours a point, itself included.
        per_point: Give features for every point, for segmentation.
        head_widths: The layers of the per-point head.
        dropout: Dropout in that head.
        attributes: How many values follow a point's three coordinates.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 64, 128, 256),
        pooled_width: int = 1024,
        k: int = 20,
        per_point: bool = False,
        head_widths: Sequence[int] = (256, 256, 128),
        dropout: float = 0.5,
        attributes: int = 0,
    ) -> None:
        require(k >= 1 and len(widths) >= 1, "DGCNN needs k of at least 1, and at least one width.")
        super().__init__(sum(widths), pooled_width, per_point, head_widths, dropout, attributes)
        self.layers = nn.ModuleList(EdgeConv(before, after, k) for before, after in pairwise((3 + attributes, *widths)))
        self.pool, self.k = PooledLinear(sum(widths), pooled_width), k

    def describe_points(self, points: Tensor) -> PointFeatures:
        first, *later = self.layers
        levels = [first(points, ops.nearest_neighbours(points[..., :3], self.k))]  # attributes make no one a neighbour
        for layer in later:
            levels.append(layer(levels[-1]))
        per_point = torch.cat(levels, dim=-1)
        return PointFeatures(per_point, self.pool(per_point))


class EdgePyramid(PointBackbone):
    """EdgeConv layers on ever fewer points, which classify as well as DGCNN in half the time.

    Each layer after the first keeps the first half of the points, so they must come in farthest-point order, as the
    DataModules give them, or in random order. Neighbours are found in space. Arguments are as for `DGCNN`.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 64, 128, 256),
        pooled_width: int = 512,
        k: int = 12,
        per_point: bool = False,
        head_widths: Sequence[int] = (256, 256, 128),
        dropout: float = 0.5,
        attributes: int = 0,
    ) -> None:
        require(k >= 1 and len(widths) >= 1, "EdgePyramid needs k of at least 1, and at least one width.")
        super().__init__(sum(widths), pooled_width, per_point, head_widths, dropout, attributes)
        self.layers = nn.ModuleList(EdgeConv(3 + before, after, k) for before, after in pairwise((attributes, *widths)))
        self.pool, self.k = PooledLinear(sum(widths), pooled_width), k

    def _levels(self, points: Tensor) -> list[Tensor]:
        levels, features, points = [], points, points[..., :3]
        for layer in self.layers:
            levels.append(layer(features, ops.nearest_neighbours(points, self.k)))
            points = points[:, : max(self.k, points.shape[1] // 2)]
            features = torch.cat([levels[-1][:, : points.shape[1]], points], -1)
        return levels

    def _pooled(self, levels: list[Tensor]) -> Tensor:
        return self.pool(torch.cat([level[:, : levels[-1].shape[1]] for level in levels], -1))

    def describe_points(self, points: Tensor) -> PointFeatures:
        first, *coarser = levels = self._levels(points)
        places = points[..., :3]
        spread = [ops.gather_points(level, ops.nearest_in(places, places[:, : level.shape[1]])) for level in coarser]
        return PointFeatures(torch.cat([first, *spread], -1), self._pooled(levels))

    def forward(self, points: Tensor) -> Tensor:
        if self.head is not None:
            return super().forward(points)
        self._check(points)
        return self._pooled(self._levels(points))


class PointNet(PointBackbone):
    """PointNet (Qi et al., 2017) without its learned input and feature transforms. Arguments are as for `DGCNN`."""

    def __init__(
        self,
        widths: Sequence[int] = (64, 64, 64, 128),
        pooled_width: int = 1024,
        per_point: bool = False,
        head_widths: Sequence[int] = (256, 256, 128),
        dropout: float = 0.5,
        attributes: int = 0,
    ) -> None:
        super().__init__(widths[-1], pooled_width, per_point, head_widths, dropout, attributes)
        self.layers = nn.Sequential()
        for before, after in pairwise((3 + attributes, *widths)):
            self.layers.extend([Linear(before, after, bias=False), RowNorm(after), nn.ReLU()])
        self.pool = PooledLinear(widths[-1], pooled_width, slope=0.0)

    def describe_points(self, points: Tensor) -> PointFeatures:
        per_point = self.layers(points)
        return PointFeatures(per_point, self.pool(per_point))
