"""Makes whole, clean clouds look like what any sensor gives: partly hidden, unevenly sampled and noisy."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.dispatch import full_precision
from uda_lightning.ops.neighbours import gather_points, nearest_neighbours

_LEAST_KEPT = 0.3  # of a cloud's points
_SOFTEST_EDGE = 1.0  # in deviations of the cloud along the direction of the cut
_MOST_NOISE = 0.02  # of a cloud's radius


def _centre_and_radius(points: Tensor) -> tuple[Tensor, Tensor]:
    centre = points.mean(1, keepdim=True)
    return centre, (points - centre).norm(dim=-1, keepdim=True).amax(1, keepdim=True).clamp_min(1e-12)


@full_precision
def scan_like(points: Tensor, probability: float = 1.0) -> tuple[Tensor, Tensor]:
    """Degrade each cloud of `(B, N, 3)` with some probability. Also gives the point `(B, N)` that each came from.

    The side away from a random direction is lost, behind an edge of random softness. Lost points are replaced by new
    ones between kept neighbours, noise is added, and the result takes the centre and size that the cloud had.
    """
    clouds, size, _ = points.shape
    centre, radius = _centre_and_radius(points)

    def uniform(low: float = 0.0, high: float = 1.0) -> Tensor:
        return low + (high - low) * torch.rand(clouds, 1, device=points.device, dtype=points.dtype)

    direction = F.normalize(torch.randn_like(centre), dim=-1)
    depth = ((points - centre) * direction).sum(-1)
    depth = depth / depth.std(1, keepdim=True).clamp_min(1e-12)
    order = (depth + uniform(0, _SOFTEST_EDGE) * torch.randn_like(depth)).argsort(1)
    places = torch.arange(size, device=points.device).expand(clouds, size)
    kept = (uniform(_LEAST_KEPT) * size).ceil().long()
    is_new = places >= kept
    origins = order.gather(1, torch.where(is_new, (torch.rand_like(depth) * kept).long().minimum(kept - 1), places))

    degraded = gather_points(points, origins)
    near = nearest_neighbours(points, 5)
    partners = near.gather(2, torch.randint(near.shape[2], (clouds, size, 1), device=points.device))[..., 0]
    towards = gather_points(points, partners.gather(1, origins)) - degraded
    degraded = degraded + towards * (torch.rand_like(depth) * is_new)[..., None]
    degraded = degraded + uniform(0, _MOST_NOISE)[..., None] * radius * torch.randn_like(points)
    new_centre, new_radius = _centre_and_radius(degraded)
    degraded = (degraded - new_centre) * (radius / new_radius) + centre

    chosen = uniform() < probability
    return torch.where(chosen[..., None], degraded, points), torch.where(chosen, origins, places)
