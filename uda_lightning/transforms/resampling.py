"""Redraws a batch's target samples by weight, without waiting on the host."""

import torch
from torch import Tensor

from uda_lightning.data import TargetBatch


def resampled_rows(weights: Tensor) -> Tensor:
    """Systematic resampling: each of n rows is taken n times its share of the weight, to within one."""
    edges = weights.cumsum(0)
    marks = (torch.arange(len(weights), device=weights.device) + 0.5) / len(weights)
    return torch.searchsorted(edges / edges[-1], marks)


def resample(batch: TargetBatch, weights: Tensor) -> TargetBatch:
    """A batch of the same size, in which samples of little weight give way to repeats of the others."""
    rows = resampled_rows(weights)
    return TargetBatch(batch.inputs[rows], batch.indices[rows], tuple(view[rows] for view in batch.views))
