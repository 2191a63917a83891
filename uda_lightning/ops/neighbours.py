"""Neighbour search, in memory that grows with the points and not with their square."""

import torch
from torch import Tensor

from uda_lightning.ops.dispatch import full_precision, is_exporting, run_kernel, uses_kernels

_BLOCK = 1 << 25  # distances held at a time


@torch.library.custom_op("uda_lightning::nearest_neighbours", mutates_args=())
def _nearest_neighbours(points: Tensor, k: int) -> Tensor:
    return run_kernel("nearest_neighbours", points.contiguous(), k)


@_nearest_neighbours.register_fake
def _(points: Tensor, k: int) -> Tensor:
    return points.new_empty(*points.shape[:2], k, dtype=torch.long)


@full_precision
def nearest_neighbours(points: Tensor, k: int) -> Tensor:
    """Indices `(B, N, k)` of each point's k nearest in its own cloud `(B, N, C)`, itself included, in any order."""
    points, (clouds, size, _) = points.detach(), points.shape
    k = min(k, size)
    if uses_kernels(points):
        return _nearest_neighbours(points, k)
    points = points - points.mean(1, keepdim=True)  # far from the origin, the differences would drown in rounding
    half_norms = 0.5 * points.square().sum(-1)
    # An exported graph has a free batch size, so its blocks cannot depend on it.
    rows = max(1, _BLOCK // ((8 if is_exporting() else clouds) * size))
    # The nearest points to x_i have the largest x_i·x_j - |x_j|²/2.
    blocks = [(block @ points.mT - half_norms[:, None]).topk(k, sorted=False) for block in points.split(rows, 1)]
    return torch.cat([block.indices for block in blocks], dim=1)


def most_similar(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """For each of `(n, D)` on the CPU, its k largest products with other rows, and those rows, the largest first.

    Where there are too few others, a row stands in for them itself, with a product of -1.
    """
    return run_kernel("most_similar", rows.contiguous(), k)


def gather_points(values: Tensor, indices: Tensor) -> Tensor:
    """`values[b, indices[b, ...]]` for values `(B, N, C)`: `(B, ..., C)`."""
    flat = indices.flatten(1)[..., None].expand(-1, -1, values.shape[-1])
    return values.gather(1, flat).unflatten(1, indices.shape[1:])
