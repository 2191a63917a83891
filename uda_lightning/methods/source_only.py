"""The two baselines that every result should be read against."""

from typing import Any

import lightning as L

from uda_lightning.callbacks import TargetStatistics
from uda_lightning.data import Domain, PairedBatch
from uda_lightning.errors import require
from uda_lightning.losses import cross_entropy
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.training.model import NormalizationMode


class _Supervised(AdaptationModule):
    tasks = ("classification", "segmentation")

    def losses(self, batch: PairedBatch) -> Terms:
        return {"source": cross_entropy(self.encode(batch.source.inputs, Domain.SOURCE).logits, batch.source.labels)}


class SourceOnly(_Supervised):
    """Trains on the source and never sees the target, so it has one set of statistics whatever `normalization` says."""

    def __init__(self, normalization: NormalizationMode = "shared", **kwargs: Any) -> None:
        kwargs["fit_sensor"] = False
        super().__init__(normalization="shared", **kwargs)


class AdaBN(_Supervised):
    """Trains as `SourceOnly`, then takes BatchNorm's statistics from the target (Li et al., 2017)."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(
            self.normalization == "per_domain",
            "AdaBN keeps statistics for each domain: set normalization to per_domain.",
        )
        require(self.network.norm_paths, "AdaBN adapts BatchNorm layers, and this network has none that train.")

    def method_callbacks(self) -> list[L.Callback]:
        return [TargetStatistics()]
