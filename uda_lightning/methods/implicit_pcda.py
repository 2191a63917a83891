"""The method ImplicitPCDA."""

from typing import Any

import lightning as L
import torch.nn.functional as F
from torch import Tensor, nn

from uda_lightning import losses
from uda_lightning.data import Domain, PairedBatch
from uda_lightning.methods.base import Terms
from uda_lightning.methods.geometric import GeometricMethod
from uda_lightning.networks import mlp
from uda_lightning.ops import geometry


class ImplicitPCDA(GeometricMethod):
    """`L = CE + w L_distance`: from a cloud's pooled features, a decoder says how far random places lie from it.

    Domain adaptation through geometry-aware implicits (Shen et al., 2022).

    Args:
        distance_weight: w.
        num_queries: Places a cloud; twice its points by default.
    """

    def __init__(self, distance_weight: float = 1.0, num_queries: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.distance_weight, self.num_queries = distance_weight, num_queries
        width = self.point_backbone.pooled_width
        # The decoder's first layer in two blocks, so that a cloud's features are not repeated for every query.
        self.of_query, self.of_cloud = nn.Linear(3, width // 2), nn.Linear(width, width // 2, bias=False)
        self.decoder = mlp(width // 2, width // 4, width // 8, 1)

    def method_callbacks(self) -> list[L.Callback]:
        return []  # real target clouds pass through the network at every step

    def distance_loss(self, points: Tensor, pooled: Tensor) -> Tensor:
        queries = points.new_empty(len(points), self.num_queries or 2 * points.shape[1], 3).uniform_(-1, 1)
        hidden = (self.of_query(queries) + self.of_cloud(pooled)[:, None]).relu()
        # Softplus, because a final ReLU can die and leave a constant 0.
        distances = F.softplus(self.decoder(hidden)[..., 0].float(), beta=20)
        return F.l1_loss(distances, geometry.distance_to_surface(queries, points))

    def losses(self, batch: PairedBatch) -> Terms:
        source = self.network.trunk(batch.source.inputs, Domain.SOURCE)
        target = self.network.trunk(batch.target.inputs, Domain.TARGET)
        distance = self.distance_loss(batch.source.inputs, source.pooled) + self.distance_loss(
            batch.target.inputs, target.pooled
        )
        return {
            "source": losses.cross_entropy(self.network.finish(source, Domain.SOURCE).logits, batch.source.labels),
            "distance": self.distance_weight * distance / 2,
        }
