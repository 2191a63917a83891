"""Choosing samples, or points, by confidence. Everything here works on flat tensors at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning import ops


def most_confident(confidence: Tensor, labels: Tensor, share: float) -> Tensor:
    """A mask of the most confident share of each class, rounded up. Negative labels are never chosen."""
    by_confidence = confidence.argsort(descending=True, stable=True)
    classes = (labels + 1).clamp_min(0)
    order = by_confidence[classes[by_confidence].argsort(stable=True)]
    counts = classes.bincount()
    ranks = torch.empty_like(order)
    ranks[order] = torch.arange(len(order)) - (counts.cumsum(0) - counts)[classes[order]]
    quotas = (counts.double() * share - 1e-6).ceil()  # 0.3 x 10 must not round up to 4
    return (ranks < quotas[classes]) & (labels >= 0)


def neighbour_votes(queries: Tensor, features: Tensor, votes: Tensor, k: int) -> Tensor:
    """The mean of `votes` `(n, C)` over the k rows of `features` nearest to each query by cosine."""
    directions, k = F.normalize(features, dim=1), min(k, len(features))
    blocks = queries.split(max(1, (1 << 24) // len(features)))
    return torch.cat(
        [F.embedding_bag(ops.linear(block, directions).topk(k).indices, votes, mode="mean") for block in blocks]
    )
