"""The method TSA."""

from typing import Any

import lightning as L

from uda_lightning import losses
from uda_lightning.callbacks import LambdaSchedule, Phase, Pools, schedule_of
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks import ClassStatistics
from uda_lightning.networks.state import class_means


class TSA(AdaptationModule):
    """Cross-entropy on source features drawn from `N(f + λ Δμ_y, λ Σ_y)`, plus information maximisation.

    `Δμ` leads from a source class to the pseudo-labelled target class, whose covariance is `Σ`. Both come from a
    pass over the domains before each epoch.

    Transferable semantic augmentation (Li et al., 2021).

    Args:
        max_strength: λ0, which λ reaches by the end of the run.
        information_weight: The weight of information maximisation on the target.
    """

    def __init__(self, max_strength: float = 0.25, information_weight: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_strength, self.information_weight = max_strength, information_weight
        self.statistics = ClassStatistics(self.num_classes, self.num_features)

    def method_callbacks(self) -> list[L.Callback]:
        return [LambdaSchedule(self.max_strength, per_epoch=False)]

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        if schedule_of(trainer).phase is Phase.ADAPTATION:
            source_means, _ = class_means(*pools.source.labelled_rows(), self.num_classes)
            self.statistics.update(*pools.known_target.labelled_rows(), origin=source_means)

    def losses(self, batch: PairedBatch) -> Terms:
        source, target = self.encode_pair(batch)
        offsets = self.statistics.offsets(self.classifier.weight, self.strength, shift_scale=self.strength)
        return {
            "augmentation": losses.augmentation_loss(source.logits, batch.source.labels, offsets),
            "information": self.information_weight * losses.information_loss(target.logits),
        }
