"""Measurements of clouds `(B, N, 3)`, batched and without gradient."""

import torch
from torch import Tensor

from uda_lightning.errors import require
from uda_lightning.ops.deformations import turn
from uda_lightning.ops.dispatch import full_precision
from uda_lightning.ops.neighbours import gather_points, nearest_neighbours

_BLOCK = 1 << 22  # distances held at a time


def _blocks(queries: Tensor, points: Tensor) -> tuple[Tensor, ...]:
    return queries.detach().split(max(1, _BLOCK // (points.shape[0] * points.shape[1])), dim=1)


def _centred(queries: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Far from the origin, distances that come from products would drown in rounding."""
    centre = points.detach().mean(1, keepdim=True)
    return queries - centre, points - centre


@full_precision
def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """`(B, Q, C)` and `(B, N, C)` give `(B, Q, N)`."""
    queries, points = _centred(queries, points)
    norms = queries.square().sum(-1)[..., None] + points.square().sum(-1)[:, None]
    return norms.baddbmm(queries, points.mT, alpha=-2).clamp_min(0)


@full_precision
def nearest_in(queries: Tensor, points: Tensor, mask: Tensor | None = None) -> Tensor:
    """For each query, the index `(B, Q)` of the nearest point, among the masked ones if there is a mask."""
    queries, points = _centred(queries.detach(), points.detach())
    half_norms = 0.5 * points.square().sum(-1)
    if mask is not None:
        half_norms = half_norms.masked_fill(~mask, torch.inf)
    return torch.cat(
        [half_norms[:, None].baddbmm(block, points.mT, alpha=-1).min(-1).indices for block in _blocks(queries, points)],
        1,
    )


@full_precision
def count_within(points: Tensor, radius: Tensor | float) -> Tensor:
    """How many other points `(B, N)` lie within the radius of each."""
    counts = [(squared_distances(block, points) <= radius**2).sum(-1) for block in _blocks(points, points)]
    return (torch.cat(counts, 1) - 1).clamp_min(0)


@full_precision
def neighbour_offsets(points: Tensor, k: int) -> Tensor:
    """`x_j - x_i` for each point's k nearest, itself included: `(B, N, k, 3)`."""
    return gather_points(points, nearest_neighbours(points, k)) - points[:, :, None]


@full_precision
def normals(points: Tensor, k: int = 20) -> Tensor:
    """Unit normals of either sign: the direction in which each point's k nearest vary least."""
    offsets = neighbour_offsets(points.detach(), k)
    centred = offsets - offsets.mean(2, keepdim=True)
    scatter = centred.mT @ centred
    scatter = scatter / scatter.diagonal(dim1=-2, dim2=-1).sum(-1).clamp_min(1e-30)[..., None, None]
    # That direction is the leading eigenvector of the adjugate, found by squaring. `eigh` would wait on the host.
    scatter = scatter + 1e-5 * torch.eye(3, device=points.device)
    power = torch.linalg.cross(scatter.roll(-1, -2), scatter.roll(-2, -2))
    for _ in range(6):
        power = power / power.abs().amax((-1, -2), keepdim=True)
        power = (power[..., :, None] * power[..., None, :, :]).sum(-2)
    longest = power.square().sum(-1).argmax(-1)[..., None, None].expand(-1, -1, 1, 3)
    return torch.nn.functional.normalize(power.gather(-2, longest)[..., 0, :], dim=-1)


SHAPE_MEASURES = 8


@full_precision
def local_shape(points: Tensor, neighbours: Tensor) -> Tensor:
    """How level, tilted, flat, thin and rough each neighbourhood is, and how high its point lies in it: `(B, N, 8)`.

    None of these changes with a rotation about z.
    """
    clouds, size, k = neighbours.shape
    axes = points.detach().permute(2, 0, 1).contiguous()  # with the points innermost, the arithmetic vectorises
    around = axes.gather(2, neighbours.mT.flatten(1).expand(3, -1, -1)).view(3, clouds, k, size)
    rise = around[2] - axes[2, :, None]
    x, y, z = around - around.mean(2, keepdim=True)
    xx, yy, zz, xy, xz, yz = ((a * b).mean(1) for a, b in ((x, x), (y, y), (z, z), (x, y), (x, z), (y, z)))
    roughness, total = (zz + 1e-3).log() / 4 + 1, xx + yy + zz + 1e-6
    xx, yy, zz, xy, xz, yz = (value / total for value in (xx, yy, zz, xy, xz, yz))
    # The product of the covariance's eigenvalues, and the sum of their products in pairs.
    volume = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    area = xx * yy + xx * zz + yy * zz - xy * xy - xz * xz - yz * yz
    thickness = (volume.clamp_min(0) / (area.clamp_min(0) + 1e-3) + 1e-4).log() / 3 + 2
    shares = (3 * (value.clamp_min(0) + 1e-4).sqrt() - 1 for value in (zz, xz * xz + yz * yz, area))
    rises = (value.sign() * (2 * value.abs()).log1p() for value in (rise.amin(1), rise.mean(1), rise.amax(1)))
    return torch.stack([roughness, thickness, *shares, *rises], -1)


@full_precision
def distance_to_surface(queries: Tensor, points: Tensor) -> Tensor:
    """`max(0, min_i |q - x_i| - ρ/2)` for each query `(B, Q)`, where ρ is the spacing at the cloud's sparsest points.

    The dead zone hides how densely a domain is sampled.
    """
    spacing = (neighbour_offsets(points, 4).square().sum((-1, -2)) / 3).sqrt()
    widest = spacing.topk(min(20, points.shape[1])).values.mean(1, keepdim=True)
    distances = (queries - gather_points(points, nearest_in(queries, points))).norm(dim=-1)
    return (distances - widest / 2).clamp_min(0)


@full_precision
def spread_points(points: Tensor, count: int) -> Tensor:
    """Farthest-point sampling on the device, for a few points: indices `(B, count)`."""
    points = points.detach()
    latest = (points - points.mean(1, keepdim=True)).square().sum(-1).argmax(1, keepdim=True)
    chosen, gaps = [latest], torch.full_like(points[..., 0], torch.inf)
    for _ in range(count - 1):
        gaps = gaps.minimum((points - gather_points(points, chosen[-1])).square().sum(-1))
        chosen.append(gaps.argmax(1, keepdim=True))
    return torch.cat(chosen, dim=1)


def are_clouds(inputs: Tensor) -> bool:
    """Three coordinates, and any attributes after them."""
    return inputs.ndim == 3 and inputs.shape[2] >= 3


def centre_and_radius(points: Tensor) -> tuple[Tensor, Tensor]:
    """`(B, 1, 3)` and `(B, 1, 1)`."""
    centre = points.mean(1, keepdim=True)
    return centre, (points - centre).square().sum(-1, keepdim=True).amax(1, keepdim=True).sqrt().clamp_min(1e-12)


@full_precision
def canonical_pose(points: Tensor) -> Tensor:
    """In the unit ball, with the widest horizontal direction along x and the higher or longer side towards y.

    A cloud is never mirrored, so left and right stay apart.
    """
    require(are_clouds(points), "canonical_pose is for point clouds of shape (points, 3): set it to false.")
    if points.shape[2] > 3:
        return torch.cat([canonical_pose(points[..., :3]), points[..., 3:]], -1)
    centre, radius = centre_and_radius(points)
    points = (points - centre) / radius
    x, y, _ = points.unbind(-1)
    x, y, z = turn(points, -0.5 * torch.atan2(2 * (x * y).mean(1), (x * x - y * y).mean(1) + 1e-12), 2).unbind(-1)
    facing = torch.where((y * (z + y * y)).mean(1, keepdim=True) < 0, -1, 1)
    return torch.stack([x * facing, y * facing, z], -1)
