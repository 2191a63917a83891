"""The method IDAL."""

from typing import Any

import lightning as L
import torch.nn.functional as F
from torch import nn

from uda_lightning import losses
from uda_lightning.callbacks import LambdaSchedule
from uda_lightning.data import PairedBatch
from uda_lightning.errors import require
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks import ConditionalDiscriminator, FeaturePyramid, TimmBackbone


class IDAL(AdaptationModule):
    """CDAN on a feature pyramid, with four more losses. The target enters them through its predictions only.

    `L = CE + L_CDAN + w_im L_IM + w_mcc L_MCC + w_mmd L_MMD + λ w_pl L_PLMMD`. λ rises from 0 to 1, and also scales
    the adversary's reversed gradient.

    Improved domain adaptive learning (arXiv 2506.17931).

    Args:
        pyramid: Add a feature pyramid. By default there is one if the backbone trains and has several scales.
        pyramid_width: The channels of each of its levels.
        domain_weight: The weight of L_CDAN.
        information_weight: w_im, for entropies in nats.
        confusion_weight: w_mcc.
        mmd_weight: w_mmd.
        class_mmd_weight: w_pl.
        temperature: Softens the predictions in L_MCC.
        hard_pseudo_labels: Give L_PLMMD each target's most likely class, rather than its probabilities.
        entropy_conditioning: Weigh sure samples more in L_CDAN.
        discriminator_width: The adversary's hidden layers.
        largest_exact_map: Above this many features x classes, the multilinear map is randomised.

    Example:
        >>> model = IDAL(num_classes=31, backbone="resnet50", bottleneck_dim=256)
        >>> L.Trainer(max_epochs=20).fit(model, datamodule=ImageDataModule("catalogue/", "webcam/"))
    """

    def __init__(
        self,
        pyramid: bool | None = None,
        pyramid_width: int = 256,
        domain_weight: float = 1.0,
        information_weight: float = 0.07,
        confusion_weight: float = 0.2,
        mmd_weight: float = 0.25,
        class_mmd_weight: float = 0.25,
        temperature: float = 2.5,
        hard_pseudo_labels: bool = False,
        entropy_conditioning: bool = False,
        discriminator_width: int = 1024,
        largest_exact_map: int = 20_000,
        **kwargs: Any,
    ) -> None:
        self.pyramid, self.pyramid_width = pyramid, pyramid_width  # the base calls `extend_backbone`
        super().__init__(**kwargs)
        self.domain_weight, self.information_weight, self.confusion_weight = (
            domain_weight,
            information_weight,
            confusion_weight,
        )
        self.mmd_weight, self.class_mmd_weight, self.temperature = mmd_weight, class_mmd_weight, temperature
        self.hard_pseudo_labels, self.entropy_conditioning = hard_pseudo_labels, entropy_conditioning
        self.adversary = ConditionalDiscriminator(
            self.num_features, self.num_classes, discriminator_width, largest_exact_map
        )

    def extend_backbone(self, backbone: nn.Module) -> nn.Module:
        if isinstance(backbone, TimmBackbone) and backbone.scale_widths() and not self.freeze_backbone:
            return backbone if self.pyramid is False else FeaturePyramid(backbone, self.pyramid_width)
        require(
            not self.pyramid,
            "A pyramid needs a timm backbone that is not frozen and has feature maps of several sizes.",
        )
        return backbone

    def method_callbacks(self) -> list[L.Callback]:
        return [LambdaSchedule(1.0, "sigmoid", per_epoch=False)]

    def losses(self, batch: PairedBatch) -> Terms:
        labels = batch.source.labels
        source, target = self.encode_pair(batch)
        kernel = losses.gaussian_kernels(source.features, target.features)
        memberships = losses.probabilities_of(target.logits)
        if self.hard_pseudo_labels:
            memberships = F.one_hot(memberships.argmax(-1), self.num_classes).to(memberships.dtype)
        return {
            "source": losses.cross_entropy(source.logits, labels),
            "domain": self.domain_weight * self.adversary(source, target, self.strength, self.entropy_conditioning),
            "information": self.information_weight * losses.information_loss(target.logits),
            "confusion": self.confusion_weight * losses.class_confusion(target.logits, self.temperature),
            "mmd": self.mmd_weight * losses.mmd(kernel, len(labels)),
            "class_mmd": self.class_mmd_weight
            * self.strength
            * losses.class_conditional_mmd(kernel, labels, memberships),
        }
