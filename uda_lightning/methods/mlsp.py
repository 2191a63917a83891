"""The method MLSP."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning import losses
from uda_lightning.methods.base import Terms
from uda_lightning.methods.defrec import DefRec
from uda_lightning.networks import PointFeatures
from uda_lightning.ops import geometry

_BINS = 16  # for counts of 0, 2, ..., 30


class MLSP(DefRec):
    """DefRec that also predicts each point's normal, and how many points were near it, before the deformation.

    Defaults that are None depend on the task: for segmentation every weight is 0.02 and there is no mixup.

    Masked local structure prediction (Liang et al., 2022).

    Args:
        reconstruction_weight: As in DefRec; 0.5 for classification.
        normal_weight: 0.5 for classification.
        count_weight: 0.05 for classification.
        radius: Within which points are counted. By default it makes the batch's median count 15.
        mixup: PCM on the source.
        region: What is masked: a `ball`, or a `cell` of a 3 x 3 x 3 grid. By default it suits the task.
    """

    def __init__(
        self,
        reconstruction_weight: float | None = None,
        normal_weight: float | None = None,
        count_weight: float | None = None,
        radius: float | None = None,
        mixup: bool | None = None,
        region: Literal["cell", "ball"] = "cell",
        **kwargs: Any,
    ) -> None:
        super().__init__(region=region, **kwargs)
        self.reconstruction_weight, self.normal_weight, self.count_weight = (
            (0.02 if self.per_point else default) if given is None else given
            for given, default in ((reconstruction_weight, 0.5), (normal_weight, 0.5), (count_weight, 0.05))
        )
        self.radius, self.mixup = radius, not self.per_point if mixup is None else mixup
        self.normal_head, self.count_head = self.point_backbone.new_head(3), self.point_backbone.new_head(_BINS)

    def target_losses(self, points: Tensor, features: PointFeatures, mask: Tensor) -> Terms:
        normals = geometry.normals(points, k=10 if self.per_point else 20)
        misalignment = -F.cosine_similarity(self.normal_head(features).float(), normals, dim=-1).abs()

        radius = self.radius or geometry.neighbour_offsets(points, _BINS).norm(dim=-1).amax(-1).median()
        counts = geometry.count_within(points, radius).clamp_max(2 * (_BINS - 1))
        bins = 2 * torch.arange(_BINS, device=points.device)
        shares = (1 - (counts[..., None] - bins).abs() / 2).clamp_min(0)  # an odd count is split between two bins
        logits = self.count_head(features).float()
        miscount = (
            losses.soft_cross_entropy(logits, shares) + 0.05 * ((logits.softmax(-1) * bins).sum(-1) - counts).abs()
        )

        weights = 1 + (1 if self.per_point else 26) * mask
        return {
            **super().target_losses(points, features, mask),
            "normal": self.normal_weight * (misalignment * weights).sum() / weights.sum(),
            "count": self.count_weight * (miscount * weights).sum() / weights.sum(),
        }
