"""The method DANN."""

from typing import Any, ClassVar

import lightning as L

from uda_lightning import losses
from uda_lightning.callbacks import LambdaSchedule
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks import DomainDiscriminator


class DANN(AdaptationModule):
    """`L = CE + ½ [BCE(D(f_s), 1) + BCE(D(f_t), 0)]`. The features get D's gradient reversed, rising from 0 to 1.

    For segmentation D sees each cloud's features averaged over its points.

    Domain-adversarial training (Ganin et al., 2016).

    Args:
        domain_weight: The weight of the second term.
        discriminator_width: D's hidden layers.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification", "segmentation")

    def __init__(self, domain_weight: float = 1.0, discriminator_width: int = 1024, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.domain_weight = domain_weight
        self.adversary = DomainDiscriminator(self.num_features, discriminator_width)

    def method_callbacks(self) -> list[L.Callback]:
        return [LambdaSchedule(1.0, "sigmoid", per_epoch=False)]

    def losses(self, batch: PairedBatch) -> Terms:
        source, target = self.encode_pair(batch)
        features = [part.features.mean(1) if part.features.ndim == 3 else part.features for part in (source, target)]
        return {
            "source": losses.cross_entropy(source.logits, batch.source.labels),
            "domain": self.domain_weight * self.adversary(*features, self.strength),
        }
