"""The graph of each sample's nearest neighbours, and spreading values over it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.neighbours import most_similar

_NEIGHBOURS = 10
_SPREAD_SHARE, _SPREAD_STEPS = 0.9, 8


class Graph(NamedTuple):
    """Each of these is `(n, k)`."""

    neighbours: Tensor
    cosines: Tensor
    is_mutual: Tensor

    def weights(self, one_way: float) -> Tensor:
        """The cube of the cosine. An edge that only one of its ends chose counts `one_way` as much."""
        return self.cosines.clamp_min(0) ** 3 * torch.where(self.is_mutual, 1.0, one_way)

    def spread(self, values: Tensor, weights: Tensor, own_weight: float) -> Tensor:
        """Smooth `values` `(n, C)`. A sample whose edges weigh little beside `own_weight` keeps its own."""
        total, spread = weights.sum(1, keepdim=True) + own_weight, values
        for _ in range(_SPREAD_STEPS):
            around = F.embedding_bag(self.neighbours, spread, per_sample_weights=weights, mode="sum")
            spread = _SPREAD_SHARE * (around + own_weight * values) / total + (1 - _SPREAD_SHARE) * values
        return spread


def neighbour_graph(directions: Tensor) -> Graph:
    """For unit rows `(n, D)`. Time grows with n², and memory with n."""
    cosines, neighbours = most_similar(directions, max(1, min(_NEIGHBOURS, len(directions) - 1)))
    return Graph(neighbours, cosines, (neighbours[neighbours] == torch.arange(len(directions))[:, None, None]).any(-1))


def cosines_to_sums(directions: Tensor, sums: Tensor, memberships: Tensor) -> Tensor:
    """The cosine `(n, C)` of each unit row to each sum, after taking out what that row itself put into the sum."""
    products = directions @ sums.T
    squared_norms = sums.square().sum(1) - 2 * memberships * products + memberships.square()
    return (products - memberships) / squared_norms.clamp_min(1e-6).sqrt()
