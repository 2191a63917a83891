"""The batches that loaders give. Only `ScoredTargetBatch`, which evaluation alone sees, has a target label."""

from enum import StrEnum
from typing import Literal, NamedTuple

from torch import Tensor

IGNORED = -100  # a label that counts in no loss and no score
Modality = Literal["points", "images"]


class Domain(StrEnum):
    SOURCE = "source"
    TARGET = "target"


class SourceBatch(NamedTuple):
    inputs: Tensor
    labels: Tensor  # (B,), or (B, N) for segmentation
    indices: Tensor  # each sample's place in its split
    views: tuple[Tensor, ...] = ()  # the same samples, augmented afresh, for methods that set `extra_views`


class TargetBatch(NamedTuple):
    inputs: Tensor
    indices: Tensor
    views: tuple[Tensor, ...] = ()


class ScoredTargetBatch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    indices: Tensor


class PairedBatch(NamedTuple):
    source: SourceBatch
    target: TargetBatch
