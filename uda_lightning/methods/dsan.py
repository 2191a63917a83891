"""The method DSAN."""

from typing import Any

import lightning as L

from uda_lightning import losses
from uda_lightning.callbacks import LambdaSchedule
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import AdaptationModule, Terms


class DSAN(AdaptationModule):
    """`L = CE + λ w LMMD`: MMD within each class, by the target's predicted probabilities. λ rises from 0 to 1.

    Deep subdomain adaptation networks (Zhu et al., 2021).

    Args:
        class_mmd_weight: w.
    """

    def __init__(self, class_mmd_weight: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.class_mmd_weight = class_mmd_weight

    def method_callbacks(self) -> list[L.Callback]:
        return [LambdaSchedule(1.0, "sigmoid", per_epoch=False)]

    def losses(self, batch: PairedBatch) -> Terms:
        source, target = self.encode_pair(batch)
        kernel = losses.gaussian_kernels(source.features, target.features)
        local_mmd = losses.class_conditional_mmd(kernel, batch.source.labels, losses.probabilities_of(target.logits))
        return {
            "source": losses.cross_entropy(source.logits, batch.source.labels),
            "class_mmd": self.class_mmd_weight * self.strength * local_mmd,
        }
