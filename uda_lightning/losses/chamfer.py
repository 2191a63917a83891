"""The Chamfer distance between parts of clouds."""

import torch
from torch import Tensor

from uda_lightning.ops import full_precision, gather_points, nearest_in


@full_precision
def chamfer_distance(first: Tensor, second: Tensor, mask: Tensor | None = None) -> Tensor:
    """`mean_i min_j |x_i - y_j|² + mean_j min_i |x_i - y_j|²` for `(B, N, 3)`, averaged over the clouds.

    With `mask` `(B, N)`, both i and j run over the masked places only, and clouds with none are left out.

    As DefRec uses it (Achituve et al., 2021).

    Returns:
        A scalar.
    """
    mask = torch.ones_like(first[..., 0], dtype=torch.bool) if mask is None else mask
    gaps = sum(
        (queries - gather_points(points, nearest_in(queries, points, mask))).square().sum(-1)
        for queries, points in ((first, second), (second, first))
    )
    counts = mask.sum(1)
    return ((gaps * mask).sum(1) / counts.clamp_min(1)).sum() / (counts > 0).sum().clamp_min(1)
