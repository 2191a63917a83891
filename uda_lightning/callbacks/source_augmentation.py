"""Augments the source on the device, for any method."""

from collections.abc import Callable

import lightning as L
from torch import Tensor

from uda_lightning.data import PairedBatch, SourceBatch
from uda_lightning.networks import BackboneOutput


class SourceAugmentation(L.Callback):
    """Applies `augment(inputs, labels)` to the source in training, and in pool inference, which must see the same."""

    def __init__(self, augment: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> None:
        self.augment = augment

    def transform_source(self, batch: SourceBatch) -> SourceBatch:
        if isinstance(batch.inputs, BackboneOutput):  # stand-ins for a source that is gone
            return batch
        inputs, labels = self.augment(batch.inputs, batch.labels)
        return batch._replace(inputs=inputs, labels=labels)

    def transform_batch(self, batch: PairedBatch) -> PairedBatch:
        return batch._replace(source=self.transform_source(batch.source))
