"""The pieces of DANN and CDAN."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.losses.information import entropy
from uda_lightning.ops import full_precision


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return inputs.view_as(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.strength * gradient, None


def reverse_gradient(inputs: Tensor, strength: float = 1.0) -> Tensor:
    """The identity, whose backward pass multiplies by `-strength`.

    From DANN (Ganin et al., 2016).

    Args:
        inputs: Of any shape.
        strength: λ.

    Returns:
        The same values.
    """
    return _Reversal.apply(inputs, strength)


@full_precision
def domain_loss(source_logits: Tensor, target_logits: Tensor, weights: Tensor | None = None) -> Tensor:
    """`½ [BCE(source, 1) + BCE(target, 0)]`. With `weights` for the joined batch, their weighted mean instead.

    From DANN (Ganin et al., 2016).

    Args:
        source_logits: A discriminator's outputs, one for each sample.
        target_logits: The same for the target.
        weights: `(n + m,)`, the source first.

    Returns:
        A scalar.
    """
    source, target = F.softplus(-source_logits.flatten()), F.softplus(target_logits.flatten())
    if weights is None:
        return (source.mean() + target.mean()) / 2
    return (torch.cat([source, target]) * weights).sum() / weights.sum()


@full_precision
def certainty_weights(logits: Tensor) -> Tensor:
    """`1 + exp(-H(p))` for each row, without gradient.

    CDAN's entropy conditioning (Long et al., 2018).

    Args:
        logits: `(..., C)`.

    Returns:
        `(...)`, from 1 to 2.
    """
    return 1 + (-entropy(logits.detach())).exp()


@full_precision
def multilinear_map(features: Tensor, probabilities: Tensor) -> Tensor:
    """`flatten(p ⊗ f)`: `(B, D)` and `(B, C)` give `(B, C·D)`.

    From CDAN (Long et al., 2018).
    """
    return (probabilities[:, :, None] * features[:, None, :]).flatten(1)


@full_precision
def randomised_multilinear_map(
    features: Tensor, probabilities: Tensor, of_features: Tensor, of_classes: Tensor
) -> Tensor:
    """`(f R_f) ∘ (p R_g) / √m`, whose inner products estimate those of `multilinear_map`.

    From CDAN (Long et al., 2018).

    Args:
        features: f, `(B, D)`.
        probabilities: p, `(B, C)`.
        of_features: R_f, a fixed Gaussian matrix `(D, m)`.
        of_classes: R_g, another of `(C, m)`.

    Returns:
        `(B, m)`.
    """
    return (features @ of_features) * (probabilities @ of_classes) / of_features.shape[1] ** 0.5
