"""The method RS."""

from typing import Any

from uda_lightning import losses
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import Terms
from uda_lightning.methods.geometric import GeometricMethod
from uda_lightning.ops import deformations


class RS(GeometricMethod):
    """`L = (1 - w) CE + w L_RS`: the target's 27 cells are shuffled, and each point says which it came from.

    Reconstructing space (Sauder and Sievers, 2019), as a task beside the source's loss.

    Args:
        shuffle_weight: w; 0.5 for classification and 0.05 for segmentation by default.
    """

    tasks = ("classification", "segmentation")

    def __init__(self, shuffle_weight: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shuffle_weight = (0.05 if self.per_point else 0.5) if shuffle_weight is None else shuffle_weight
        self.cell_head = self.point_backbone.new_head(deformations.NUM_CELLS)

    def losses(self, batch: PairedBatch) -> Terms:
        shuffled, cells = deformations.shuffle_cells(batch.target.inputs)
        return {
            "source": (1 - self.shuffle_weight) * self.source_loss(batch.source),
            "shuffle": self.shuffle_weight * losses.cross_entropy(self.cell_head(self.describe(shuffled)), cells),
        }
