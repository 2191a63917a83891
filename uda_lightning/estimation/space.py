"""The space in which features are compared by their cosines. It is fitted to the source."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.networks.state import class_means

_SHRINKAGE = 3  # of the within-class covariance towards its mean variance


class Space(NamedTuple):
    """Features after a ReLU all point much the same way, and their cosines say little until that way is taken out.

    It is projected out. Subtracting the source's mean would add a common part to a target that does not share it.
    """

    common: Tensor  # (D,)
    whitening: Tensor | None = None  # (D, D), which makes the source's classes rounder

    def directions(self, features: Tensor) -> Tensor:
        """Unit rows, for features `(..., D)`."""
        rest = features - (features @ self.common)[..., None] * self.common
        return F.normalize(rest if self.whitening is None else rest @ self.whitening, dim=-1)


def fit_space(source: Tensor, labels: Tensor, num_classes: int, whiten: bool = True) -> tuple[Space, Tensor]:
    """Also gives the direction `(C, D)` of each class's mean in it, which is 0 for a class without samples."""
    source, labels = F.normalize(source[labels >= 0], dim=1), labels[labels >= 0]
    means, whitening = class_means(source, labels, num_classes)[0], None
    if whiten:
        residuals = source - means[labels]
        variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(source))
        whitening = axes * (variances / variances.mean().clamp_min(1e-12) + _SHRINKAGE).rsqrt()
    space = Space(F.normalize(means.sum(0), dim=0), whitening)
    return space, space.directions(means)
