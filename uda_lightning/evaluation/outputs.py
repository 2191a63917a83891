"""A model's outputs on a whole data set, gathered from all processes."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TypeVar

import torch
import torch.distributed
from torch import Tensor

Value = TypeVar("Value")


@dataclass
class Outputs:
    """Tensors on the CPU with a row for each sample. For segmentation a points dimension follows the first."""

    indices: Tensor  # (n,)
    logits: Tensor  # (n, C)
    features: Tensor | None = None  # (n, D)
    labels: Tensor | None = None  # (n,)
    novelty: Tensor | None = None  # (n,)

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None:
                setattr(
                    self, field.name, value.detach().to("cpu", torch.float32 if value.is_floating_point() else None)
                )

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(-1)

    @cached_property
    def predictions(self) -> Tensor:
        return self.logits.argmax(-1)

    @cached_property
    def confidence(self) -> Tensor:
        return self.probabilities.amax(-1)

    def rows(self, mask: Tensor) -> "Outputs":
        values = (getattr(self, field.name) for field in fields(self))
        return Outputs(*(None if value is None else value[mask] for value in values))  # type: ignore[arg-type]

    def labelled_rows(self) -> tuple[Tensor, Tensor]:
        """Features `(rows, D)` with their labels, or their pseudo-labels where there are none. A row may be a point."""
        assert self.features is not None
        return self.features.flatten(0, -2), (self.predictions if self.labels is None else self.labels).flatten()


def from_every_process(value: Value) -> list[Value]:
    """One collective, whatever each process has to give."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [value]
    values = [value] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def gather_outputs(batches: list[Outputs]) -> Outputs | None:
    """Join every process's batches in index order. A sample that a sampler repeated to even things out counts once."""
    batches = [batch for share in from_every_process(batches) for batch in share]
    if not batches:
        return None
    indices, places = torch.cat([batch.indices for batch in batches]).unique(return_inverse=True)
    columns: dict[str, Tensor] = {}
    for batch, rows in zip(batches, places.split([len(batch.indices) for batch in batches]), strict=True):
        for name in ("logits", "features", "labels", "novelty"):
            if (value := getattr(batch, name)) is not None:
                if name not in columns:
                    columns[name] = value.new_empty(len(indices), *value.shape[1:])
                columns[name][rows] = value
    return Outputs(indices, **columns)
