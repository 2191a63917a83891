"""The method ISDA."""

from typing import Any

import lightning as L

from uda_lightning import losses
from uda_lightning.callbacks import LambdaSchedule, Phase, Pools, TargetStatistics, schedule_of
from uda_lightning.data import Domain, PairedBatch
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks import ClassStatistics


class ISDA(AdaptationModule):
    """Cross-entropy on source features spread by their class's covariance, `N(f, λ Σ_y)`.

    It is a regulariser, with no loss on the target. `Σ` comes from a pass over the source before each epoch.

    Implicit semantic data augmentation (Wang et al., 2019).

    Args:
        max_strength: λ0, which λ reaches by the end of the run.
    """

    def __init__(self, max_strength: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_strength = max_strength
        self.statistics = ClassStatistics(self.num_classes, self.num_features)

    def method_callbacks(self) -> list[L.Callback]:
        return [LambdaSchedule(self.max_strength), *([TargetStatistics()] if self.network.per_domain else [])]

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        if schedule_of(trainer).phase is Phase.ADAPTATION:
            self.statistics.update(*pools.source.labelled_rows())

    def losses(self, batch: PairedBatch) -> Terms:
        logits = self.encode(batch.source.inputs, Domain.SOURCE).logits
        offsets = self.statistics.offsets(self.classifier.weight, self.strength)
        return {"augmentation": losses.augmentation_loss(logits, batch.source.labels, offsets)}
