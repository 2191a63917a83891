"""Adaptation state whose size depends on the data. It lives in buffers, so it moves and is saved with the model."""

from typing import Any

import torch
from torch import Tensor, nn

from uda_lightning.errors import require
from uda_lightning.losses import augmentation_offsets
from uda_lightning.ops import full_precision


class _Resizable(nn.Module):
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state_dict:
                setattr(self, name, buffer.new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _assign(self, **values: Tensor) -> None:
        for name, value in values.items():
            setattr(self, name, value.detach().to(getattr(self, name), copy=True))


class SampleValues(_Resizable):
    """A value for each training sample, such as a pseudo-label, looked up by a batch's indices."""

    values: Tensor

    def __init__(self, dtype: torch.dtype = torch.long) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(0, dtype=dtype))

    def update(self, values: Tensor) -> None:
        self._assign(values=values)

    def clear(self) -> None:
        self.update(self.values[:0])

    def forward(self, indices: Tensor) -> Tensor:
        require(
            len(self.values),
            "A SampleValues is empty. Fill it in use_pools before it is first read, and whenever pools.target_changed.",
        )
        return self.values[indices]


class ClassPrior(nn.Module):
    """How often training has seen each class."""

    counts: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(num_classes, dtype=torch.long))

    def observe(self, labels: Tensor) -> None:
        self.counts.scatter_add_(0, labels.flatten().clamp_min(0), (labels.flatten() >= 0).long())


@full_precision
def class_means(features: Tensor, labels: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """Each class's mean `(C, D)` and count `(C,)`, leaving out negative labels. An empty class's mean is 0."""
    # Negative labels go to a spare last row, which spares a copy of the features.
    places = torch.where(labels < 0, num_classes, labels)
    sums = features.new_zeros(num_classes + 1, features.shape[1], dtype=torch.float64)
    for block, block_places in zip(features.split(1 << 14), places.split(1 << 14), strict=True):
        sums += features.new_zeros(sums.shape).index_add_(0, block_places, block)
    counts = places.bincount(minlength=num_classes + 1)
    return (sums / counts.clamp_min(1)[:, None])[:-1].to(features.dtype), counts[:-1]


class ClassStatistics(_Resizable):
    """Each class's mean `μ`, shift `Δμ` and covariance `Σ`.

    `Σ` is kept as at most `min(n, D)` rows whose outer products add up to it, so it never takes more room than
    either the features or the matrix would.

    Args:
        num_classes: C.
        width: D, that of the features.
    """

    mean: Tensor
    shift: Tensor
    spread: Tensor
    spread_classes: Tensor

    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(num_classes, width))
        self.register_buffer("shift", torch.zeros(num_classes, width))
        self.register_buffer("spread", torch.zeros(0, width))
        self.register_buffer("spread_classes", torch.zeros(0, dtype=torch.long))

    @full_precision
    def update(self, features: Tensor, labels: Tensor, origin: Tensor | None = None) -> None:
        """Describe rows `(n, D)` by class, dividing by n. `Δμ` is the way from `origin`, or 0 for an empty class."""
        mean, counts = class_means(features, labels, len(self.mean))
        members = labels.argsort(stable=True)[int((labels < 0).sum()) :].split(counts.tolist())
        spreads = []
        for rows, centre in zip(members, mean, strict=True):
            centred = (features[rows] - centre) / max(1, len(rows)) ** 0.5
            spreads.append(centred if len(rows) <= features.shape[1] else torch.linalg.qr(centred, mode="r").R)
        self._assign(
            mean=mean,
            shift=torch.zeros_like(mean) if origin is None else (mean - origin) * (counts > 0)[:, None],
            spread=torch.cat(spreads),
            spread_classes=torch.repeat_interleave(torch.tensor([len(spread) for spread in spreads])),
        )

    def offsets(self, classifier_weight: Tensor, strength: float, shift_scale: float = 1.0) -> Tensor:
        """The table that `augmentation_loss` takes."""
        return augmentation_offsets(
            classifier_weight, shift_scale * self.shift, self.spread, self.spread_classes, strength
        )
