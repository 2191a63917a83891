"""Augmentation of whole batches, which carries per-point labels along."""

from dataclasses import dataclass

from torch import Tensor

from uda_lightning.errors import require
from uda_lightning.ops.scan_like import scan_like


@dataclass(frozen=True)
class ScanLike:
    """Makes each cloud, with this probability, look scanned: partly hidden, unevenly sampled and noisy."""

    probability: float

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1, "scan_like is a probability, from 0 to 1.")

    def __call__(self, points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Per-point labels `(B, N)` follow their points. A cloud's own `(B,)` stay."""
        require(points.shape[2:] == (3,), "scan_like is for point clouds of shape (points, 3): set it to 0.")
        scanned, origins = scan_like(points, self.probability)
        return scanned, labels.gather(1, origins) if labels.ndim == 2 else labels
