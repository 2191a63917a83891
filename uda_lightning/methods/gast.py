"""The method GAST."""

from typing import Any

from torch import Tensor, nn

from uda_lightning import losses
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import Terms
from uda_lightning.methods.geometric import GeometricMethod
from uda_lightning.ops import deformations


class GAST(GeometricMethod):
    """`L = ½ CE + w_rot L_rot + w_loc L_loc`, with both tasks on both domains.

    One names the turns of a cloud's two mixed parts. The other names the cell that was collapsed.

    Geometry-aware self-training (Zou et al., 2021): its two self-supervised tasks.

    Args:
        rotation_weight: w_rot.
        location_weight: w_loc.
    """

    def __init__(self, rotation_weight: float = 0.2, location_weight: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rotation_weight, self.location_weight = rotation_weight, location_weight
        self.rotation_head = nn.Linear(self.point_backbone.pooled_width, 2 * 4)
        self.location_head = nn.Linear(self.point_backbone.pooled_width, deformations.NUM_CELLS)

    def rotation_loss(self, points: Tensor) -> Tensor:
        mixed, quarters, share = deformations.mix_turns(points)
        about_x, about_y = self.rotation_head(self.describe(mixed).pooled).chunk(2, dim=-1)
        return losses.cross_entropy(about_x, quarters[0], share) + losses.cross_entropy(about_y, quarters[1], 1 - share)

    def location_loss(self, points: Tensor) -> Tensor:
        region = deformations.random_cell(points, least_share=20 / 1024)
        return losses.cross_entropy(
            self.location_head(self.describe(deformations.collapse(points, region)).pooled), region.cell
        )

    def losses(self, batch: PairedBatch) -> Terms:
        source, target = batch.source.inputs, batch.target.inputs
        return {
            "source": 0.5 * self.source_loss(batch.source),
            "rotation": self.rotation_weight * (self.rotation_loss(source) + self.rotation_loss(target)),
            "location": self.location_weight * (self.location_loss(source) + self.location_loss(target)),
        }
