"""The method GLRV."""

from typing import Any

import lightning as L
import torch
import torch.nn.functional as F

from uda_lightning import losses
from uda_lightning.callbacks import Phase, Pools, schedule_of
from uda_lightning.callbacks.selection import neighbour_votes
from uda_lightning.data import IGNORED, PairedBatch
from uda_lightning.methods.base import Terms
from uda_lightning.methods.defrec import CHAMFER_SCALE, LEAST_CELL_SHARE
from uda_lightning.methods.geometric import GeometricMethod
from uda_lightning.networks import SampleValues, mlp
from uda_lightning.ops import deformations


class GLRV(GeometricMethod):
    """On the target: predict a scaling, restore a flattened region, and learn labels that source neighbours vote.

    Global-local structure modelling with reliable voted pseudo-labels (Fan et al., 2022), from its description.

    Args:
        warmup_epochs: Epochs without pseudo-labels; a tenth of the run by default.
        scale_weight: The weight of the global task.
        reconstruction_weight: The weight of the local task, whose Chamfer distance is also scaled by 20.
        pseudo_label_weight: The weight of the voted labels.
        voters: How many nearest source samples vote.
        agreement: The share of them that must agree.
    """

    def __init__(
        self,
        warmup_epochs: int | None = None,
        scale_weight: float = 1.0,
        reconstruction_weight: float = 1.0,
        pseudo_label_weight: float = 1.0,
        voters: int = 10,
        agreement: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.warmup_epochs, self.voters, self.agreement = warmup_epochs, voters, agreement
        self.scale_weight, self.reconstruction_weight, self.pseudo_label_weight = (
            scale_weight,
            reconstruction_weight,
            pseudo_label_weight,
        )
        width = self.point_backbone.pooled_width
        self.scale_head, self.position_head = mlp(width, width // 2, width // 4, 3), self.point_backbone.new_head(3)
        self.voted_labels = SampleValues()

    def method_callbacks(self) -> list[L.Callback]:
        return []  # real target clouds pass through the network at every step

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        if schedule_of(trainer).phase is Phase.ADAPTATION:
            (features, labels), (queries, _) = pools.source.labelled_rows(), pools.target.labelled_rows()
            votes = (labels[:, None] == torch.arange(self.num_classes)).float()
            share, winner = neighbour_votes(queries, features, votes, self.voters).max(1)
            self.voted_labels.update(torch.where(share >= self.agreement - 1e-6, winner, IGNORED))

    def losses(self, batch: PairedBatch) -> Terms:
        points = batch.target.inputs
        source, target = self.encode_pair(batch)
        factors = 0.5 + torch.rand_like(points[:, 0])
        guessed_factors = 1 + self.scale_head(self.describe(points * factors[:, None]).pooled).float()
        region = deformations.random_cell(points, LEAST_CELL_SHARE)
        restored = self.position_head(self.describe(deformations.flatten(points, region)))
        terms = {
            "source": losses.cross_entropy(source.logits, batch.source.labels),
            "scale": self.scale_weight * F.mse_loss(guessed_factors, factors),
            "reconstruction": self.reconstruction_weight
            * CHAMFER_SCALE
            * losses.chamfer_distance(restored, points, region.mask),
        }
        if self.schedule.phase is Phase.ADAPTATION:
            voted = self.voted_labels(batch.target.indices)
            terms["pseudo_label"] = self.pseudo_label_weight * losses.cross_entropy(target.logits, voted)
        return terms
