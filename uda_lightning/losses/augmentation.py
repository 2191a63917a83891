"""Implicit feature augmentation, shared by ISDA, TSA and PTSFA."""

import torch.nn.functional as F
from torch import Tensor

from uda_lightning.losses.classification import cross_entropy
from uda_lightning.ops import full_precision


@full_precision
def augmentation_offsets(
    weight: Tensor, shift: Tensor, spread: Tensor, spread_classes: Tensor, strength: float
) -> Tensor:
    """The table `T[y, c] = (w_c - w_y)·Δμ_y + (λ/2) (w_c - w_y)ᵀ Σ_y (w_c - w_y)`.

    From ISDA (Wang et al., 2019), with the shift of TSA (Li et al., 2021) and PTSFA.

    Args:
        weight: The classifier's rows `w`, `(C, D)`.
        shift: `Δμ`, `(C, D)`.
        spread: Rows `(R, D)` such that `Σ_y` is the sum of `r rᵀ` over the rows of class `y`.
        spread_classes: The class of each of those rows, `(R,)`.
        strength: `λ`.

    Returns:
        `(C, C)`.
    """
    shifted = shift @ weight.T
    projected = spread @ weight.T
    squared = (projected - projected.gather(1, spread_classes[:, None])).square()
    variances = shifted.new_zeros(shifted.shape).index_add(0, spread_classes, squared)
    return shifted - shifted.diagonal()[:, None] + strength / 2 * variances


@full_precision
def augmentation_loss(logits: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
    """`CE(z + T[y], y)`: an upper bound on the expected cross-entropy of features drawn from `N(f + Δμ_y, λ Σ_y)`.

    From ISDA (Wang et al., 2019) and PTSFA (Wang et al., arXiv 2311.16474).

    Args:
        logits: `(..., C)`.
        labels: Classes `(...)`. Negative ones are left out.
        offsets: T, from `augmentation_offsets`.

    Returns:
        A scalar.
    """
    # Unlike indexing, `embedding` adds up its gradient in a fixed order.
    return cross_entropy(logits + F.embedding(labels.clamp_min(0), offsets), labels)
