"""Backbone, optional bottleneck and linear classifier, with the one decision about normalisation statistics."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from uda_lightning.errors import SettingError
from uda_lightning.networks.heads import Linear, PointFeatures, bottleneck
from uda_lightning.networks.image_backbones import FeaturePyramid, TimmBackbone
from uda_lightning.networks.point_backbones import PointBackbone
from uda_lightning.ops.geometry import canonical_pose

_RUNNING = ("running_mean", "running_var", "num_batches_tracked")
DEFORMED = "deformed"  # inputs of neither domain, which must leave no trace in the running statistics


class BackboneOutput(Tensor):
    """Inputs that have already passed through the frozen backbone. Stacked, mixed or moved, they keep this type."""


class Encoding(NamedTuple):
    """A network's `features` `(B, D)` and `logits` `(B, C)`. For segmentation a dimension of points follows B."""

    features: Tensor  # (B, D), or (B, N, D) for segmentation
    logits: Tensor  # (B, C), or (B, N, C)


class Network(nn.Module):
    """With `per_domain`, every BatchNorm keeps the target's running statistics and a second set is kept here.

    The backbone's layers are not replaced, so any backbone works, and what is exported is the target's plain network.

    Args:
        backbone: It gives `(B, D)` or `(B, N, D)`.
        backbone_width: D.
        num_classes: The outputs of the linear classifier.
        bottleneck_dim: The width of a layer before the classifier, if there is one.
        per_domain: Keep running statistics for each domain.
        frozen: Never train the backbone.
    """

    def __init__(
        self,
        backbone: nn.Module,
        backbone_width: int,
        num_classes: int,
        bottleneck_dim: int | None = None,
        per_domain: bool = True,
        frozen: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.backbone_width, self.frozen = backbone, backbone_width, frozen
        self.num_features = bottleneck_dim or backbone_width
        self.neck = bottleneck(backbone_width, bottleneck_dim) if bottleneck_dim else nn.Identity()
        self.classifier = Linear(self.num_features, num_classes)
        if frozen:
            self._freeze_backbone()
        self.per_domain, self.poses_inputs, self.keeps_statistics = per_domain, False, False
        self.norm_paths = [
            path
            for path, module in self.named_modules()
            if isinstance(module, _BatchNorm) and module.track_running_stats
            if not (frozen and path.startswith("backbone"))
        ]
        self.source_statistics = nn.Module()
        for path in self.norm_paths if per_domain else ():
            for name in _RUNNING:
                self.source_statistics.register_buffer(_key(path, name), self.get_buffer(f"{path}.{name}").clone())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen:
            self.backbone.eval()
        if self.keeps_statistics:
            self.neck.eval()
        return self

    def _freeze_backbone(self) -> None:
        self.frozen = True
        self.backbone.requires_grad_(False).eval()
        if isinstance(self.backbone, TimmBackbone):
            self.backbone.is_frozen = True

    def freeze_for_stand_ins(self) -> None:
        """Stand-ins for the source hold only for the features, and the statistics, that they were summarised under."""
        self._freeze_backbone()
        self.keeps_statistics = True
        self.train(self.training)

    @property
    def pretrained(self) -> nn.Module:
        """The backbone without any pyramid on it."""
        return self.backbone.pretrained if isinstance(self.backbone, FeaturePyramid) else self.backbone

    @property
    def is_pretrained(self) -> bool:
        """Whether the backbone's features mean something before any training."""
        return self.frozen or isinstance(self.pretrained, TimmBackbone)

    def norms(self) -> list[_BatchNorm]:
        return [cast(_BatchNorm, self.get_submodule(path)) for path in self.norm_paths]

    @contextmanager
    def statistics_of(self, domain: str) -> Iterator[None]:
        """Within this, BatchNorm reads and updates the statistics of "source", "target" or `DEFORMED`."""
        if not self.per_domain or domain == "target":
            yield
            return
        slots = [
            (norm, path, name) for norm, path in zip(self.norms(), self.norm_paths, strict=True) for name in _RUNNING
        ]
        targets = [getattr(norm, name) for norm, _, name in slots]
        try:
            for (norm, path, name), target in zip(slots, targets, strict=True):
                other = target.clone() if domain == DEFORMED else getattr(self.source_statistics, _key(path, name))
                norm._buffers[name] = other
            yield
        finally:
            for (norm, _, name), target in zip(slots, targets, strict=True):
                norm._buffers[name] = target

    def classify(self, backbone_output: Tensor) -> Encoding:
        if not isinstance(backbone_output, Tensor) or backbone_output.shape[-1] != self.backbone_width:
            given = (
                tuple(backbone_output.shape) if isinstance(backbone_output, Tensor) else type(backbone_output).__name__
            )
            raise SettingError(
                f"The backbone must give (batch, {self.backbone_width}) or (batch, points, {self.backbone_width}), "
                f"but gave {given}. Check feature_dim, and that its output is flattened."
            )
        features = self.neck(backbone_output)
        return Encoding(features, self.classifier(features))

    def backbone_output(self, inputs: Tensor) -> Tensor:
        if isinstance(inputs, BackboneOutput):
            return inputs.as_subclass(Tensor)
        return self.backbone(canonical_pose(inputs) if self.poses_inputs else inputs)

    @contextmanager
    def noting_backbone_output(self) -> Iterator[list[Tensor]]:
        """Collects it for each pass within."""
        noted: list[Tensor] = []
        with self.neck.register_forward_pre_hook(lambda _, inputs: noted.append(inputs[0])):
            yield noted

    def pretrained_part(self, backbone_output: Tensor) -> Tensor:
        """The features that owe nothing to a layer that we added. A pyramid puts them first."""
        width = self.backbone_width if self.pretrained is self.backbone else self.pretrained.num_features
        return backbone_output[..., :width]

    def forward(self, inputs: Tensor, domain: str = "target") -> Encoding:
        with self.statistics_of(domain):
            return self.classify(self.backbone_output(inputs))

    def trunk(self, points: Tensor, domain: str) -> PointFeatures:
        """Pooled and per-point features from one pass of a point backbone."""
        assert isinstance(self.backbone, PointBackbone)
        with self.statistics_of(domain):
            return self.backbone.trunk(points)

    def finish(self, features: PointFeatures, domain: str) -> Encoding:
        """The rest of the pass that `trunk` began."""
        assert isinstance(self.backbone, PointBackbone)
        with self.statistics_of(domain):
            return self.classify(self.backbone.task_features(features))


def _key(path: str, name: str) -> str:
    return f"{path}.{name}".replace(".", ":")


class AveragedNetwork(nn.Module):
    """A teacher: the moving average of a network's weights and statistics, always in evaluation mode.

    Args:
        student: The network to follow.
        decay: The weight of the average so far, in each update.
    """

    def __init__(self, student: Network, decay: float) -> None:
        super().__init__()
        self.network, self.decay = copy.deepcopy(student).requires_grad_(False).eval(), decay

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def update(self, student: Network, step: int) -> None:
        """Call it after optimiser step number `step`, from 1. Until the decay takes over this is the plain mean."""
        averages, values = (
            [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
            for network in (self.network, student)
        )
        torch._foreach_lerp_(averages, values, max(1 / step, 1 - self.decay))

    @torch.no_grad()
    def forward(self, inputs: Tensor, domain: str) -> Encoding:
        return self.network(inputs, domain)


@contextmanager
def running_statistics(module: nn.Module) -> Iterator[None]:
    """Within this, BatchNorm works as it does in prediction, and learns nothing of the batch."""
    norms = [part for part in module.modules() if isinstance(part, _BatchNorm) and part.training]
    try:
        for norm in norms:
            norm.training = False
        yield
    finally:
        for norm in norms:
            norm.training = True
