"""What the methods that deform point clouds share."""

from typing import Any

import lightning as L
from torch import Tensor

from uda_lightning.callbacks import TargetStatistics
from uda_lightning.data import Domain, SourceBatch
from uda_lightning.errors import require
from uda_lightning.losses import cross_entropy
from uda_lightning.methods.base import AdaptationModule
from uda_lightning.networks import DEFORMED, PointBackbone, PointFeatures


class GeometricMethod(AdaptationModule):
    """A method with a self-supervised task on clouds in the unit ball.

    Deformed clouds would spoil the target's running statistics, so those are taken from real ones after each epoch.
    """

    reshapes_inputs = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(
            isinstance(self.backbone, PointBackbone),
            f"{type(self).__name__} deforms point clouds and needs features for each point: "
            "use dgcnn, pointnet or a subclass of PointBackbone.",
        )

    @property
    def point_backbone(self) -> PointBackbone:
        assert isinstance(self.backbone, PointBackbone)
        return self.backbone

    def method_callbacks(self) -> list[L.Callback]:
        return [TargetStatistics()] if self.network.per_domain else []

    def describe(self, deformed: Tensor) -> PointFeatures:
        return self.network.trunk(deformed, DEFORMED)

    def source_loss(self, source: SourceBatch) -> Tensor:
        return cross_entropy(self.encode(source.inputs, Domain.SOURCE).logits, source.labels)
