"""What the real sizes of a target's objects say about their classes.

A network sees clouds scaled to the unit ball, since CAD files have no agreed units. A sensor does have one unit, so
within the target, size tells a bed from a night stand. Each class's size is learnt from the predictions themselves.
"""

import torch
from torch import Tensor

_ROUNDS = 4
_SHARPNESS = 3  # the power of a probability, so that the surest samples set a class's size
_PRIOR_SAMPLES = 5  # a class with few samples stays close to the whole target
_DEGREES_OF_FREEDOM = 5  # heavy tails: a fragment, or a file in other units, must not overrule the shape
_LEAST_VARIANCE = 1e-3


def proportions(points: Tensor) -> Tensor:
    """The logarithms `(B, 2)` of the clouds' spreads, upwards and sideways."""
    offsets = points.float() - points.float().quantile(0.5, 1, keepdim=True)
    return torch.stack([offsets[..., 2].abs().mean(1), offsets[..., :2].norm(dim=-1).mean(1)], 1).clamp_min(0.01).log()


def _size_log_likelihoods(measures: Tensor, weights: Tensor) -> Tensor:
    """`ln p(radius | proportions, class)`, from a Gaussian over both for each class, with Student's tails."""
    floor = _LEAST_VARIANCE * torch.eye(measures.shape[1], dtype=measures.dtype)
    counts = weights.sum(0) + _PRIOR_SAMPLES
    errors = measures[:, None] - weights.T @ measures / counts[:, None]
    scatter = torch.einsum("nc,nci,ncj->cij", weights, errors, errors)
    scatter = scatter + _PRIOR_SAMPLES * measures.T @ measures / len(measures)
    precisions = torch.linalg.inv(scatter / counts[:, None, None] + floor)[:, -1]
    surprise = (errors * precisions).sum(-1).square() / precisions[:, -1]
    return precisions[:, -1].log() / 2 - (_DEGREES_OF_FREEDOM + 1) / 2 * (surprise / _DEGREES_OF_FREEDOM).log1p()


def weigh_by_size(probabilities: Tensor, shapes: Tensor, radii: Tensor) -> Tensor:
    """Class probabilities `(n, C)`, updated by each object's radius `(n,)` in the target's own units.

    The network has already seen the `proportions` `(n, 2)`, so only what the radius adds to them counts. Radii that
    are all equal, or unrelated to the classes, therefore change little or nothing.
    """
    measures = torch.cat([shapes, radii.log()[:, None]], 1).double()
    measures, by_shape = measures - measures.mean(0), probabilities.double()
    updated = by_shape
    for _ in range(_ROUNDS):
        sharpened = updated**_SHARPNESS
        weights = sharpened * (updated.sum(0) / sharpened.sum(0).clamp_min(1e-300))
        updated = (by_shape.log() + _size_log_likelihoods(measures, weights)).softmax(1)
    return updated.to(probabilities.dtype)
