"""The method DefRec."""

from typing import Any, Literal

import torch
from torch import Tensor

from uda_lightning import losses
from uda_lightning.data import Domain, PairedBatch, SourceBatch
from uda_lightning.methods.base import Terms
from uda_lightning.methods.geometric import GeometricMethod
from uda_lightning.networks import PointFeatures
from uda_lightning.ops import deformations

CHAMFER_SCALE = 20  # a constant of the authors' code, which brings the distance to the size of a cross-entropy
LEAST_CELL_SHARE = 40 / 1024


class DefRec(GeometricMethod):
    """`L = (1 - w) L_PCM + 20 w Chamfer`: a region of each target cloud is collapsed, and a head restores it.

    Deformation reconstruction with point cloud mixup (Achituve et al., 2021).

    Args:
        reconstruction_weight: w; 0.5 for classification and 0.05 for segmentation by default.
        region: A cell of the 3 x 3 x 3 grid, or a ball of radius 0.5. By default a ball only for segmentation.
        mixup: Train on source clouds that each take part of their points from another (PCM).
    """

    tasks = ("classification", "segmentation")

    def __init__(
        self,
        reconstruction_weight: float | None = None,
        region: Literal["cell", "ball"] | None = None,
        mixup: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.reconstruction_weight = (
            (0.05 if self.per_point else 0.5) if reconstruction_weight is None else reconstruction_weight
        )
        self.region, self.mixup = region or ("ball" if self.per_point else "cell"), mixup
        self.position_head = self.point_backbone.new_head(3)

    def source_loss(self, source: SourceBatch) -> Tensor:
        if not self.mixup:
            return super().source_loss(source)
        # The batch is in random order, so its neighbour is a random partner, and never the cloud itself.
        partners, partner_labels = source.inputs.roll(1, 0), source.labels.roll(1, 0)
        own = deformations.random_subsets(source.inputs)
        logits = self.encode(torch.where(own[..., None], source.inputs, partners), Domain.SOURCE).logits
        if self.per_point:
            return losses.cross_entropy(logits, torch.where(own, source.labels, partner_labels))
        return losses.mixed_cross_entropy(logits, source.labels, partner_labels, own.float().mean(1))

    def target_losses(self, points: Tensor, features: PointFeatures, mask: Tensor) -> Terms:
        distance = losses.chamfer_distance(self.position_head(features), points, mask)
        return {"reconstruction": self.reconstruction_weight * CHAMFER_SCALE * distance}

    def losses(self, batch: PairedBatch) -> Terms:
        points = batch.target.inputs
        region = (
            deformations.random_ball(points, 0.5)
            if self.region == "ball"
            else deformations.random_cell(points, LEAST_CELL_SHARE)
        )
        features = self.describe(deformations.collapse(points, region))
        return {
            "source": (1 - self.reconstruction_weight) * self.source_loss(batch.source),
            **self.target_losses(points, features, region.mask),
        }
