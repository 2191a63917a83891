"""Puts training batches in the pose that the network gives its inputs."""

import lightning as L

from uda_lightning.data import PairedBatch
from uda_lightning.networks import BackboneOutput
from uda_lightning.ops.geometry import canonical_pose


class PoseBatches(L.Callback):
    """A method that deforms clouds, or predicts their coordinates, passes them to the backbone by itself."""

    def transform_batch(self, batch: PairedBatch) -> PairedBatch:
        source, target = batch
        if isinstance(source.inputs, BackboneOutput):  # stand-ins, on which no such method runs
            return batch
        return PairedBatch(
            source._replace(inputs=canonical_pose(source.inputs)), target._replace(inputs=canonical_pose(target.inputs))
        )
