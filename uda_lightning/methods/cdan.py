"""The method CDAN."""

from typing import Any

import lightning as L

from uda_lightning import losses
from uda_lightning.callbacks import LambdaSchedule
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks import ConditionalDiscriminator


class CDAN(AdaptationModule):
    """DANN whose discriminator sees `p ⊗ f`, so that it compares the domains class by class.

    Conditional adversarial domain adaptation (Long et al., 2018).

    Args:
        domain_weight: The weight of the domain loss.
        entropy_conditioning: Weigh each sample by 1 + exp(-H(p)), as CDAN+E does.
        discriminator_width: The discriminator's hidden layers.
        largest_exact_map: Above this many features x classes, the multilinear map is randomised.
    """

    def __init__(
        self,
        domain_weight: float = 1.0,
        entropy_conditioning: bool = True,
        discriminator_width: int = 1024,
        largest_exact_map: int = 20_000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.domain_weight, self.entropy_conditioning = domain_weight, entropy_conditioning
        self.adversary = ConditionalDiscriminator(
            self.num_features, self.num_classes, discriminator_width, largest_exact_map
        )

    def method_callbacks(self) -> list[L.Callback]:
        return [LambdaSchedule(1.0, "sigmoid", per_epoch=False)]

    def losses(self, batch: PairedBatch) -> Terms:
        source, target = self.encode_pair(batch)
        return {
            "source": losses.cross_entropy(source.logits, batch.source.labels),
            "domain": self.domain_weight * self.adversary(source, target, self.strength, self.entropy_conditioning),
        }
