"""Class matching, which is this library's own method. `estimation/matching.py` does the matching."""

from typing import Any

import lightning as L

from uda_lightning.callbacks import Phase, Pools, schedule_of
from uda_lightning.callbacks.target_classes import target_classes
from uda_lightning.data import Domain, PairedBatch
from uda_lightning.losses import cross_entropy
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks import SampleValues
from uda_lightning.training.model import NormalizationMode


class ClassMatching(AdaptationModule):
    """`L = CE(source) + CE(target, matched classes)`, with the target's clusters matched in the backbone's features.

    Nothing in it assumes that the domains have the same class shares. Statistics for each domain would, so both pass
    through the network as one batch, whatever `normalization` says.

    Where the clusters are not to be trusted, or the shift seems to cost nothing, it trains as `SourceOnly` does.

    It is this library's own method, and has no paper.

    Args:
        warmup_epochs: Epochs on the source alone. By default none for a pretrained backbone, and a tenth of the run
            for any other.
    """

    def __init__(
        self, warmup_epochs: int | None = None, normalization: NormalizationMode = "joint", **kwargs: Any
    ) -> None:
        super().__init__(normalization="joint", **kwargs)
        self.warmup_epochs = 0 if warmup_epochs is None and self.network.is_pretrained else warmup_epochs
        self.matched, self.adapts = SampleValues(), False

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        schedule = schedule_of(trainer)
        if schedule.phase is not Phase.ADAPTATION:
            self.adapts = False
            return
        estimate = target_classes(trainer).estimate(trainer)
        self.matched.update(estimate.labels)
        self.adapts = estimate.is_from_clusters
        if not self.adapts and schedule.epoch == schedule.warmup_epochs:
            self.print(
                "The target seems no harder than the source, or the classes are not clusters in the backbone's "
                "features. Matching could only do harm, so the model is trained on the source alone."
            )

    def losses(self, batch: PairedBatch) -> Terms:
        if not self.adapts:
            return {
                "source": cross_entropy(self.encode(batch.source.inputs, Domain.SOURCE).logits, batch.source.labels)
            }
        source, target = self.encode_pair(batch)
        return {
            "source": cross_entropy(source.logits, batch.source.labels),
            "pseudo_label": cross_entropy(target.logits, self.matched(batch.target.indices)),
        }
