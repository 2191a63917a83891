"""Maximum mean discrepancies. Both kinds are quadratic forms in one kernel matrix of the joined batch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops import full_precision


@full_precision
def gaussian_kernels(source: Tensor, target: Tensor, variances: Sequence[float] | None = None) -> Tensor:
    """`K_ij = Σ_m exp(-|x_i - x_j|² / b_m)` over the source's rows followed by the target's.

    By default `b_m = 2^m b` for m from -2 to 2, where b is the mean squared distance between different rows, without
    gradient. With `variances`, `b_m = 2 σ_m²`.

    From DAN (Long et al., 2015).

    Args:
        source: Features `(n, D)`.
        target: Features `(m, D)`.
        variances: Fixed values of σ².

    Returns:
        `(n + m, n + m)`.
    """
    rows = torch.cat([source, target])
    rows = rows - rows.detach().mean(0)  # distances between far-off rows would drown in rounding
    products = rows @ rows.T
    norms = products.diagonal()
    # In older torch, clamping passes a gradient at 0. A narrow kernel's there is huge, and cancels only to rounding.
    distances = (norms[:, None] + norms - 2 * products).relu()
    if variances is None:
        mean_distance = (distances.detach().sum() / (len(rows) * (len(rows) - 1))).clamp_min(1e-8)
        return torch.stack([(distances / (-(2.0**power) * mean_distance)).exp() for power in range(-2, 3)]).sum(0)
    return torch.stack([(distances / (-2 * variance)).exp() for variance in variances]).sum(0)


@full_precision
def mmd(kernel: Tensor, num_source: int) -> Tensor:
    """The biased estimate `mean(K_ss) + mean(K_tt) - 2 mean(K_st)`. It is above 0 even for equal distributions.

    Maximum mean discrepancy, as DAN uses it (Long et al., 2015).

    Args:
        kernel: From `gaussian_kernels`.
        num_source: How many of its rows are the source's.

    Returns:
        A scalar.

    Example:
        >>> loss = mmd(gaussian_kernels(source_features, target_features), len(source_features))
    """
    split = num_source
    return kernel[:split, :split].mean() + kernel[split:, split:].mean() - 2 * kernel[:split, split:].mean()


@full_precision
def shared_classes(source_labels: Tensor, target_probabilities: Tensor) -> Tensor:
    """Which classes `(C,)` are a source label and a target argmax in this batch.

    Args:
        source_labels: `(n,)`.
        target_probabilities: `(m, C)`.

    Returns:
        A mask.
    """
    classes = torch.arange(target_probabilities.shape[1], device=source_labels.device)
    return (source_labels[:, None] == classes).any(0) & (target_probabilities.argmax(1)[:, None] == classes).any(0)


@full_precision
def class_conditional_mmd(kernel: Tensor, source_labels: Tensor, target_probabilities: Tensor) -> Tensor:
    """DSAN's local MMD and IDAL's pseudo-label MMD: the mean MMD within each shared class, and 0 without any.

    A target row belongs to each class in proportion to its probability, through which no gradient passes.

    From DSAN (Zhu et al., 2021) and IDAL (arXiv 2506.17931).

    Args:
        kernel: From `gaussian_kernels`.
        source_labels: `(n,)`.
        target_probabilities: `(m, C)`.

    Returns:
        A scalar.
    """
    target = target_probabilities.detach()
    source = (source_labels[:, None] == torch.arange(target.shape[1], device=target.device)).to(kernel.dtype)
    shared = shared_classes(source_labels, target)
    signed = torch.cat([F.normalize(source, p=1, dim=0), -F.normalize(target, p=1, dim=0)]) * shared
    return (signed * (kernel @ signed)).sum() / shared.sum().clamp_min(1)
