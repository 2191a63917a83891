"""A method from outside the package: Deep CORAL (Sun and Saenko, 2016). docs/adding_a_method.md shows how to run it."""

from typing import Any

from torch import Tensor

from uda_lightning import AdaptationModule, losses
from uda_lightning.data import PairedBatch
from uda_lightning.ops import full_precision


@full_precision
def covariance_gap(source: Tensor, target: Tensor) -> Tensor:
    """`|C_s - C_t|² / 4d²` for features `(B, d)`."""
    return (source.T.cov() - target.T.cov()).square().mean() / 4


class DeepCORAL(AdaptationModule):
    """Matches the covariances of the two domains' features."""

    def __init__(self, coral_weight: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.coral_weight = coral_weight

    def losses(self, batch: PairedBatch) -> dict[str, Tensor]:
        source, target = self.encode_pair(batch)
        return {
            "source": losses.cross_entropy(source.logits, batch.source.labels),
            "coral": self.coral_weight * covariance_gap(source.features, target.features),
        }
