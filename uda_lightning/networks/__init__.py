"""Backbones, heads and adaptation state as plain PyTorch modules, which know nothing of Lightning."""

from uda_lightning.networks.discriminators import ConditionalDiscriminator, DomainDiscriminator
from uda_lightning.networks.heads import PointFeatures, PointHead, mlp
from uda_lightning.networks.image_backbones import FeaturePyramid, TimmBackbone
from uda_lightning.networks.network import DEFORMED, AveragedNetwork, BackboneOutput, Encoding, Network
from uda_lightning.networks.point_backbones import DGCNN, EdgePyramid, PointBackbone, PointNet
from uda_lightning.networks.scene_backbone import EdgeUNet
from uda_lightning.networks.state import ClassStatistics, SampleValues

__all__ = [
    "DEFORMED",
    "DGCNN",
    "AveragedNetwork",
    "BackboneOutput",
    "ClassStatistics",
    "ConditionalDiscriminator",
    "DomainDiscriminator",
    "EdgePyramid",
    "EdgeUNet",
    "Encoding",
    "FeaturePyramid",
    "Network",
    "PointBackbone",
    "PointFeatures",
    "PointHead",
    "PointNet",
    "SampleValues",
    "TimmBackbone",
    "mlp",
]
