"""The method PointDAN."""

from typing import Any

import lightning as L
import torch
from torch import Tensor, nn

from uda_lightning import losses
from uda_lightning.callbacks import LambdaSchedule
from uda_lightning.data import Domain, PairedBatch
from uda_lightning.errors import SettingError
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks import Encoding, PointBackbone
from uda_lightning.networks.nodes import NodeAttention, NodeBackbone

_KERNEL_VARIANCES = (1e-4, 1e-2, 1.0, 1e2, 1e4)


class PointDAN(AdaptationModule):
    """Aligns local nodes by MMD, and whole clouds by the disagreement of two classifiers.

    `L = CE_1 + CE_2 - w_d D + w_mmd MMD`. The classifiers widen their disagreement D on the target, and the features
    get that gradient reversed.

    PointDAN (Qin et al., 2019).

    Args:
        disagreement_weight: w_d.
        mmd_weight: w_mmd.
        num_nodes: Nodes a cloud.
    """

    reshapes_inputs = True

    def __init__(
        self, disagreement_weight: float = 1.0, mmd_weight: float = 1.0, num_nodes: int = 64, **kwargs: Any
    ) -> None:
        self.num_nodes = num_nodes  # the base calls `extend_backbone`
        super().__init__(**kwargs)
        self.disagreement_weight, self.mmd_weight = disagreement_weight, mmd_weight
        self.second_classifier = nn.Linear(self.num_features, self.num_classes)
        self.attention = nn.ModuleDict(
            {domain.value: NodeAttention(self.node_backbone.node_width) for domain in Domain}
        )

    def extend_backbone(self, backbone: nn.Module) -> nn.Module:
        if not isinstance(backbone, PointBackbone) or backbone.head is not None:
            raise SettingError(
                "PointDAN classifies whole point clouds: use dgcnn, pointnet or a subclass of PointBackbone."
            )
        return NodeBackbone(backbone, self.num_nodes)

    @property
    def node_backbone(self) -> NodeBackbone:
        assert isinstance(self.backbone, NodeBackbone)
        return self.backbone

    def method_callbacks(self) -> list[L.Callback]:
        return [LambdaSchedule(1.0, "sine", per_epoch=False)]

    def encode(self, inputs: Tensor, domain: Domain | str = Domain.TARGET) -> Encoding:
        features, logits = self.network(inputs, domain)
        return Encoding(features, (logits + self.second_classifier(features)) / 2)

    def _features_and_nodes(self, points: Tensor, domain: Domain) -> tuple[Tensor, Tensor]:
        with self.network.statistics_of(domain):
            features, nodes = self.node_backbone.with_nodes(points)
            return self.network.neck(features), self.attention[domain.value](nodes)

    def losses(self, batch: PairedBatch) -> Terms:
        source, source_nodes = self._features_and_nodes(batch.source.inputs, Domain.SOURCE)
        target, target_nodes = self._features_and_nodes(batch.target.inputs, Domain.TARGET)
        classifiers = (self.classifier, self.second_classifier)
        first, second = (
            head(losses.reverse_gradient(target, self.strength)).float().softmax(-1) for head in classifiers
        )
        kernel = losses.gaussian_kernels(source_nodes, target_nodes, _KERNEL_VARIANCES)
        return {
            "source": torch.stack(
                [losses.cross_entropy(head(source), batch.source.labels) for head in classifiers]
            ).sum(),
            "disagreement": -self.disagreement_weight * (first - second).abs().mean(),
            "mmd": self.mmd_weight * losses.mmd(kernel, len(source)),
        }
