"""All that a DataModule knows of the model that it serves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import nn


class FrozenBackbone(NamedTuple):
    module: nn.Module
    width: int


@dataclass(frozen=True)
class InputNeeds:
    image_preprocessing: Mapping[str, Any] = field(default_factory=dict)  # as the backbone was pretrained
    frozen_backbone: FrozenBackbone | None = None  # whose outputs a batch may hold in place of its inputs
    extra_views: int = 0
    dense_source: bool = False  # for a virtual sensor, which leaves only some of a cloud's points


@runtime_checkable
class StatesNeeds(Protocol):
    def input_needs(self) -> InputNeeds: ...


def needs_of(module: object) -> InputNeeds:
    """A LightningModule of the user's own still gets its images as its `TimmBackbone` expects them."""
    if isinstance(module, StatesNeeds):
        return module.input_needs()
    return InputNeeds(getattr(getattr(module, "backbone", None), "preprocessing", {}))
