"""The batches that loaders give.

A target label is found only in `ScoredTargetBatch`, which evaluation alone sees, or is one that was given for training.
"""

from enum import StrEnum
from typing import Literal, NamedTuple

from torch import Tensor

IGNORED = -100  # a label that counts in no loss and no score
UNKNOWN = "unknown"  # the class name of a sample that belongs to none of the source's
Modality = Literal["points", "images", "scenes"]


class Domain(StrEnum):
    """The source, which has labels, or the target, which is adapted to."""

    SOURCE = "source"
    TARGET = "target"


class SourceBatch(NamedTuple):
    """Labelled `inputs`, with the `indices` that give their places in their split."""

    inputs: Tensor
    labels: Tensor  # (B,), or (B, N) for segmentation
    indices: Tensor  # each sample's place in its split
    views: tuple[Tensor, ...] = ()  # the same samples, augmented afresh, for methods that set `extra_views`


class TargetBatch(NamedTuple):
    """Unlabelled `inputs`, with the `indices` that give their places in their split."""

    inputs: Tensor
    indices: Tensor
    views: tuple[Tensor, ...] = ()


class ScoredTargetBatch(NamedTuple):
    """A target batch with its `labels`, which only validation and tests get."""

    inputs: Tensor
    labels: Tensor
    indices: Tensor


class PairedBatch(NamedTuple):
    """What a training step gets: a `SourceBatch` and a `TargetBatch` of the same size."""

    source: SourceBatch
    target: TargetBatch


class LabelledPairedBatch(NamedTuple):
    """What training gets in place of a `PairedBatch` when the user hands over some target labels."""

    source: SourceBatch
    target: TargetBatch
    labelled: SourceBatch  # target samples with the labels that were given
