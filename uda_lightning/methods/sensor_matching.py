"""Sensor matching, which is this library's own method. `transforms/sensor_fitting.py` does the matching."""

from typing import Any

from torch import Tensor

from uda_lightning.data import Domain, PairedBatch
from uda_lightning.losses import cross_entropy
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.training.model import NormalizationMode

LABEL_SMOOTHING = 0.1  # a fragment is often ambiguous, and self-training needs probabilities that say so
PRIOR_ADJUSTMENT = 0.5


class SensorMatching(AdaptationModule):
    """`L = CE(z + ½ ln π, y)` with label smoothing, on the source as a sensor like the target's would see it.

    π is the source's class shares. Adding half of their logarithm (Menon et al., 2021) makes the model rely on them
    less. Statistics for each domain would assume that the target shares them, so there is one set, whatever
    `normalization` says.

    It is this library's own method, and has no paper.

    Args:
        scan_like: The probability that a source cloud is seen through the virtual sensor.
    """

    tasks = ("classification", "segmentation")

    def __init__(self, scan_like: float = 1.0, normalization: NormalizationMode = "joint", **kwargs: Any) -> None:
        super().__init__(scan_like=scan_like, normalization="joint", **kwargs)

    def supervised_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        counts = self.source_prior.counts
        # A class that the source lacks must gain nothing from seeming rare.
        adjustment = PRIOR_ADJUSTMENT * counts.where(counts > 0, counts.amax()).add(1).log()
        return cross_entropy(logits + adjustment, labels, smoothing=LABEL_SMOOTHING)

    def losses(self, batch: PairedBatch) -> Terms:
        logits = self.encode(batch.source.inputs, Domain.SOURCE).logits
        return {"source": self.supervised_loss(logits, batch.source.labels)}
