"""Losses on unlabelled logits `(B, C)`. Entropies are in nats."""

import math

from torch import Tensor

from uda_lightning.ops import full_precision


@full_precision
def probabilities_of(logits: Tensor) -> Tensor:
    """`softmax(z)` without gradient.

    Args:
        logits: `(..., C)`.

    Returns:
        The same shape.
    """
    return logits.detach().softmax(-1)


@full_precision
def entropy(logits: Tensor) -> Tensor:
    """`H(softmax(z))` for each row.

    Args:
        logits: `(..., C)`.

    Returns:
        `(...)`, in nats.
    """
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


@full_precision
def information_loss(logits: Tensor, shares: Tensor | None = None) -> Tensor:
    """Information maximisation, `mean_i H(p_i) - H(mean_i p_i)`: from `-ln C` when sure and balanced, to 0.

    With class `shares` `(C,)`, the second term becomes `KL(mean_i p_i ‖ shares) - ln C`, as it is for even ones.

    As IDAL uses it (arXiv 2506.17931).

    Args:
        logits: The target's, `(..., C)`.
        shares: What the mean prediction is drawn towards.

    Returns:
        A scalar.

    Example:
        >>> loss = cross_entropy(source_logits, labels) + 0.1 * information_loss(target_logits)
    """
    rows = logits.flatten(0, -2)
    log_mean = rows.log_softmax(-1).logsumexp(0) - math.log(len(rows))
    loss = entropy(rows).mean() - entropy(log_mean)
    return loss if shares is None else loss - (log_mean.exp() * (shares * len(shares)).clamp_min(1e-3).log()).sum()


@full_precision
def class_confusion(logits: Tensor, temperature: float = 2.5) -> Tensor:
    """Minimum class confusion, `1 - mean_c M_cc / Σ_j M_cj`.

    Here `M = qᵀ diag(w) q`, `q = softmax(z / τ)` and `w = 1 + exp(-H(q))`. Uniform predictions give `1 - 1/C`.

    From MCC (Jin et al., 2020).

    Args:
        logits: The target's, `(..., C)`.
        temperature: τ.

    Returns:
        A scalar.
    """
    softened = logits.flatten(0, -2) / temperature
    probabilities = softened.softmax(-1)
    weighted = probabilities * (1 + (-entropy(softened.detach())).exp())[:, None]
    # Each row of q sums to one, so the row sums of M need no C x C matrix.
    return 1 - ((weighted * probabilities).sum(0) / weighted.sum(0).clamp_min(1e-12)).mean()
