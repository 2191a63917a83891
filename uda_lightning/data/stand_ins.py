"""What a checkpoint keeps of the source's features, and the stand-ins that are drawn from that."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from uda_lightning.data.batches import IGNORED
from uda_lightning.data.pairing import ArrayDataset, Items
from uda_lightning.networks import BackboneOutput
from uda_lightning.networks.state import class_means

_MOST_DIRECTIONS = 256
_STAND_INS, _FEWEST_PER_CLASS = 2000, 20


class FeatureSummary(NamedTuple):
    """A Gaussian for each class in the backbone's features, with one covariance for all."""

    means: Tensor  # (C, D)
    shares: Tensor  # (C,)
    directions: Tensor  # (R, D), the covariance's leading factors
    deviations: Tensor  # (D,), of what they leave


def summarise_features(features: Tensor, labels: Tensor, num_classes: int) -> FeatureSummary:
    features, labels = features[labels >= 0], labels[labels >= 0]
    means, counts = class_means(features, labels, num_classes)
    residuals = (features - means[labels]).nan_to_num() / max(1, len(features) - int((counts > 0).sum())) ** 0.5
    _, lengths, axes = torch.linalg.svd(residuals, full_matrices=False)
    directions = (lengths[:, None] * axes)[:_MOST_DIRECTIONS].clone()
    deviations = (residuals.square().sum(0) - directions.square().sum(0)).clamp_min(0).sqrt()
    return FeatureSummary(means.clone(), counts / counts.sum(), directions, deviations)


class StandIns(ArrayDataset):
    """Labelled features. Without a summary they are unlabelled zeros, from which nothing is learnt."""

    def __init__(self, summary: FeatureSummary | None, width: int) -> None:
        self.features, self.labels = torch.zeros(1, width).expand(_STAND_INS, -1), torch.full((_STAND_INS,), IGNORED)
        if summary is not None:
            counts = (summary.shares * _STAND_INS).round().long().clamp_min(_FEWEST_PER_CLASS) * (summary.shares > 0)
            self.labels, random = torch.repeat_interleave(counts), torch.Generator().manual_seed(0)
            along, rest = (torch.randn(len(self.labels), size, generator=random) for size in summary.directions.shape)
            self.features = summary.means[self.labels] + along @ summary.directions + rest * summary.deviations

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Sequence[int]) -> Items:
        return self.features[list(indices)].as_subclass(BackboneOutput), self.labels[list(indices)]
