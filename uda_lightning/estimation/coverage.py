"""Chooses the samples that best stand for all the others."""

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_CANDIDATES = 5000
MOST_REPRESENTATIVES = 1000


def representatives(features: Tensor, count: int, known: Tensor) -> list[int]:
    """Up to `count` rows of `(n, D)`, the most useful first. `known` `(m, D)` are samples that have labels already.

    This is greedy facility location: each choice adds the most to every sample's likeness to its nearest chosen one.
    So large clusters get several, each distinct cluster gets one, and the model's confidence plays no part.
    """
    rows = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:_MOST_CANDIDATES]
    centre = features.mean(0)
    directions, known = (F.normalize(part - centre, dim=1) for part in (features[rows], known))
    likeness = directions @ directions.T
    covered = F.pad(directions @ known.T, (0, 1)).amax(1)
    gains, chosen = (likeness - covered).clamp_min_(0).sum(1), list[int]()
    for _ in range(min(count, len(rows))):
        chosen.append(best := int(gains.argmax()))
        nearer = (likeness[best] > covered).nonzero()[:, 0]
        before, covered[nearer] = covered[nearer], likeness[best, nearer]
        gains -= (likeness[nearer].clamp(before[:, None], covered[nearer, None]) - before[:, None]).sum(0)
        gains[best] = -torch.inf
    return rows[chosen].tolist()
