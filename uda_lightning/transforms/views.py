"""Test-time views, over which a model averages its logits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from uda_lightning.data import PairedDataModule
from uda_lightning.errors import require
from uda_lightning.ops.deformations import turn
from uda_lightning.ops.geometry import are_clouds

# Steps of the golden angle never repeat a view of a shape with right angles, as equal steps would.
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_NOT_CLOUDS = "rotation_votes is for point clouds: set it to 1."


class Views:
    """Only the input itself. A subclass adds others."""

    def others(self, inputs: Tensor) -> Iterator[Tensor]:
        return iter(())

    def check(self, data: PairedDataModule, training: bool) -> None:
        """Refuse data on which these views would do harm."""


@dataclass(frozen=True)
class RotationVotes(Views):
    """This many rotations of a cloud about the up axis, the first of them by no angle."""

    count: int

    def others(self, inputs: Tensor) -> Iterator[Tensor]:
        require(are_clouds(inputs), _NOT_CLOUDS)
        for vote in range(1, self.count):
            yield turn(inputs, torch.full_like(inputs[:, 0, 0], vote * _GOLDEN_ANGLE), axis=2)

    def check(self, data: PairedDataModule, training: bool) -> None:
        require(data.modality != "images", _NOT_CLOUDS)
        require(
            not training or data.rotate is not False,
            "A model that never sees rotated clouds cannot vote over rotations: set rotation_votes to 1.",
        )
