"""Cross-entropies. Logits are `(..., C)` and labels `(...)`, so they serve clouds, points and images alike."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops import full_precision


@full_precision
def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
    """The mean of `-w ln softmax(z)_y` over labels that are not negative, and 0 when all are.

    `smoothing` spreads that share of each label over all classes.

    Args:
        logits: `(..., C)`.
        labels: Classes `(...)`. Negative ones are left out.
        weights: w, for each label.
        smoothing: From 0 to 1.

    Returns:
        A scalar.
    """
    counted = labels >= 0
    surprise = -logits.log_softmax(-1)
    losses = surprise.gather(-1, labels.clamp_min(0)[..., None])[..., 0]
    losses = losses.lerp(surprise.mean(-1), smoothing) if smoothing else losses
    weighted = losses if weights is None else losses * weights
    return torch.where(counted, weighted, 0).sum() / counted.sum().clamp_min(1)


@full_precision
def mixed_cross_entropy(logits: Tensor, first: Tensor, second: Tensor, share: Tensor | float) -> Tensor:
    """`s CE(z, first) + (1 - s) CE(z, second)`, for an input that is a share `s` of one sample and the rest another.

    The loss of DefRec's point cloud mixup (Achituve et al., 2021).

    Args:
        logits: `(..., C)`.
        first: Classes `(...)`. Negative ones are left out.
        second: The other samples' classes.
        share: s, one for all or one for each.

    Returns:
        A scalar.
    """
    shares = share if isinstance(share, Tensor) else logits.new_full((), share)
    return cross_entropy(logits, first, shares) + cross_entropy(logits, second, 1 - shares)


@full_precision
def soft_cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    """`-Σ_c q_c ln softmax(z)_c` for each row: `(..., C) -> (...)`.

    Args:
        logits: z.
        probabilities: q, of the same shape.
    """
    return -(probabilities * logits.log_softmax(-1)).sum(-1)


@full_precision
def prototype_loss(features: Tensor, prototypes: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """PTSFA's intermediate domain approaching loss, `CE(cos(f, μ_c) / κ, y)`, for `(..., D)` and `(C, D)`.

    From PTSFA (Wang et al., arXiv 2311.16474).

    Args:
        features: f.
        prototypes: The class means μ.
        labels: Classes `(...)`. Negative ones are left out.
        temperature: κ.

    Returns:
        A scalar.
    """
    similarities = F.linear(features, F.normalize(prototypes, dim=-1)) / features.norm(dim=-1, keepdim=True).clamp_min(
        1e-6
    )
    return cross_entropy(similarities / temperature, labels)
