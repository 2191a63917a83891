"""The method DAN."""

from typing import Any

from uda_lightning import losses
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import AdaptationModule, Terms


class DAN(AdaptationModule):
    """`L = CE + w MMD(f_s, f_t)`, with five Gaussian kernels on the last features.

    Deep adaptation networks (Long et al., 2015).

    Args:
        mmd_weight: w.
    """

    def __init__(self, mmd_weight: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mmd_weight = mmd_weight

    def losses(self, batch: PairedBatch) -> Terms:
        source, target = self.encode_pair(batch)
        kernel = losses.gaussian_kernels(source.features, target.features)
        return {
            "source": losses.cross_entropy(source.logits, batch.source.labels),
            "mmd": self.mmd_weight * losses.mmd(kernel, len(source.features)),
        }
