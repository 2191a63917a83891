"""The method MCC."""

from typing import Any

from uda_lightning import losses
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import AdaptationModule, Terms


class MCC(AdaptationModule):
    """`L = CE + w L_MCC`, which penalises target predictions that waver between classes.

    Minimum class confusion (Jin et al., 2020).

    Args:
        confusion_weight: w.
        temperature: Softens the predictions first.
    """

    tasks = ("classification", "segmentation")

    def __init__(self, confusion_weight: float = 1.0, temperature: float = 2.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.confusion_weight, self.temperature = confusion_weight, temperature

    def losses(self, batch: PairedBatch) -> Terms:
        source, target = self.encode_pair(batch)
        return {
            "source": losses.cross_entropy(source.logits, batch.source.labels),
            "confusion": self.confusion_weight * losses.class_confusion(target.logits, self.temperature),
        }
