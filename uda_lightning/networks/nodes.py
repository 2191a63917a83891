"""PointDAN's self-adaptive nodes, as a branch beside any point backbone."""

import torch
from torch import Tensor, nn

from uda_lightning import ops
from uda_lightning.networks.factored import PooledLinear
from uda_lightning.networks.heads import Linear, RowNorm, mlp
from uda_lightning.networks.point_backbones import PointBackbone
from uda_lightning.ops.geometry import spread_points, squared_distances

_RADIUS = 0.3


class NodeBackbone(nn.Module):
    """Nodes move to where the features lead them, describe what is near, and add that to the cloud's features."""

    def __init__(self, backbone: PointBackbone, num_nodes: int = 64, width: int = 64) -> None:
        super().__init__()
        self.points, self.num_nodes = backbone, num_nodes
        self.lean = Linear(backbone.point_width, 3, bias=False)
        self.describe = nn.Sequential(Linear(backbone.point_width, width, bias=False), RowNorm(width), nn.ReLU())
        self.pool = PooledLinear(width, width)
        self.num_features, self.node_width = backbone.pooled_width + width, num_nodes * width

    def with_nodes(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The cloud's features, and its nodes' joined into one vector."""
        per_point, pooled = self.points.trunk(points)
        nodes, spread = self._place(points, self.lean(per_point), self.describe(per_point))
        return torch.cat([pooled, self.pool(spread)], dim=-1), nodes.flatten(1)

    @ops.full_precision
    def _place(self, points: Tensor, leanings: Tensor, descriptions: Tensor) -> tuple[Tensor, Tensor]:
        group = max(2, points.shape[1] // 16)  # 64 of 1,024
        starts = spread_points(points, self.num_nodes)
        centres = ops.gather_points(points, starts)
        distances, near = squared_distances(centres, points).topk(group, largest=False)
        inside = (distances <= _RADIUS**2)[..., None]
        pulls = (ops.gather_points(leanings, near) - ops.gather_points(leanings, starts)[:, :, None]).tanh()
        offsets = pulls * (ops.gather_points(points, near) - centres[:, :, None]) * inside
        distances = squared_distances(centres + offsets.sum(2) / inside.sum(2).clamp_min(1), points)
        nodes = ops.gather_points(descriptions, distances.topk(group, largest=False).indices).amax(2)
        # Each point takes from its three nearest nodes. Only through these weights do the offsets get gradient.
        closest, owners = distances.mT.topk(min(3, self.num_nodes), largest=False)
        weights = (1 / closest.clamp_min(1e-6))[..., None]
        return nodes, (ops.gather_points(nodes, owners) * weights).sum(2) / weights.sum(2)

    def forward(self, points: Tensor) -> Tensor:
        return self.with_nodes(points)[0]


class NodeAttention(nn.Module):
    """`BatchNorm(v + sigmoid(MLP(v)) v)`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.norm = mlp(width, max(1, width // 8), width), nn.BatchNorm1d(width)

    def forward(self, nodes: Tensor) -> Tensor:
        return self.norm(nodes + self.gate(nodes).sigmoid() * nodes)
