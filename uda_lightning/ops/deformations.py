"""Random changes to clouds `(B, N, 3)` in the unit ball, for self-supervised tasks. All are batched, on the device."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.dispatch import full_precision
from uda_lightning.ops.neighbours import gather_points

NUM_CELLS = 27


class Region(NamedTuple):
    mask: Tensor  # (B, N), never empty
    centre: Tensor  # (B, 3)
    cell: Tensor  # (B,), the cell that holds the centre


def cells_of(points: Tensor) -> Tensor:
    """Each point's place `9 i_x + 3 i_y + i_z` in the 3 x 3 x 3 grid on [-1, 1]³. Outside it, the nearest cell."""
    x, y, z = ((points + 1) * 1.5).floor().clamp(0, 2).long().unbind(-1)
    return 9 * x + 3 * y + z


def cell_centres(cells: Tensor) -> Tensor:
    return (torch.stack([cells // 9, cells // 3 % 3, cells % 3], dim=-1) - 1) * (2 / 3)


def random_permutations(count: int, size: int, device: torch.device) -> Tensor:
    return torch.rand(count, size, device=device).argsort(1)


def random_cell(points: Tensor, least_share: float) -> Region:
    """In each cloud, one of the cells that hold that share of its points, or else the fullest."""
    cells = cells_of(points)
    counts = points.new_zeros(len(points), NUM_CELLS).scatter_add(1, cells, torch.ones_like(points[..., 0]))
    enough = counts >= counts.amax(1, keepdim=True).clamp_max(max(1, least_share * points.shape[1]))
    cell = (torch.rand_like(counts) + enough).argmax(1)
    return Region(cells == cell[:, None], cell_centres(cell).to(points.dtype), cell)


def random_ball(points: Tensor, radius: float) -> Region:
    """In each cloud, the points within the radius of one of them."""
    centre = gather_points(points, torch.randint(points.shape[1], (len(points), 1), device=points.device))
    return Region((points - centre).norm(dim=-1) <= radius, centre[:, 0], cells_of(centre[:, 0]))


def collapse(points: Tensor, region: Region) -> Tensor:
    """Replace a region by a Gaussian blob at its centre, with DefRec's variance."""
    return torch.where(region.mask[..., None], region.centre[:, None] + 0.001**0.5 * torch.randn_like(points), points)


def flatten(points: Tensor, region: Region) -> Tensor:
    """Press a region onto a plane across a random axis."""
    mask = region.mask[..., None]
    mean = (points * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
    axis = torch.randint(3, (len(points), 1, 1), device=points.device) == torch.arange(3, device=points.device)
    return torch.where(mask & axis, mean, points)


def shuffle_cells(points: Tensor) -> tuple[Tensor, Tensor]:
    """Move the 27 cells to one another's places. Also gives each point's original cell."""
    cells = cells_of(points)
    moved_to = random_permutations(len(points), NUM_CELLS, points.device).gather(1, cells)
    return points + (cell_centres(moved_to) - cell_centres(cells)).to(points.dtype), cells


def random_subsets(points: Tensor) -> Tensor:
    """A mask `(B, N)` that keeps a share of each cloud, drawn uniformly once a batch."""
    return torch.rand_like(points[..., 0]) < torch.rand((), device=points.device)


def turn(points: Tensor, angles: Tensor, axis: int) -> Tensor:
    """Turn each cloud by its angle `(B,)` about an axis, anticlockwise. Attributes stay."""
    if points.shape[-1] > 3:
        return torch.cat([turn(points[..., :3], angles, axis), points[..., 3:]], -1)
    along, first, second = points.roll(-axis, -1).unbind(-1)
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    return torch.stack([along, cos * first - sin * second, sin * first + cos * second], -1).roll(axis, -1)


def mix_turns(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Turn part of each cloud about x and the rest about y, by right angles.

    Also gives the numbers of quarter turns `(2, B)` and the first part's share `(B,)`.
    """
    quarters = torch.randint(4, (2, len(points)), device=points.device)
    about_x, about_y = (turn(points, quarters[axis].to(points.dtype) * (math.pi / 2), axis) for axis in (0, 1))
    first = random_subsets(points)
    return torch.where(first[..., None], about_x, about_y), quarters, first.float().mean(1)


@full_precision
def distort(points: Tensor, step: float, magnitude: float) -> Tensor:
    """Elastic distortion: add smoothed noise from a grid of this step, interpolated at the points."""
    inner = math.ceil(2 / step) + 1
    noise = torch.randn(len(points), 3, *[inner + 4] * 3, device=points.device, dtype=points.dtype)
    smooth = F.avg_pool3d(F.avg_pool3d(noise, 3, stride=1), 3, stride=1)
    where = points[:, :, None, None] * (2 / (step * (inner - 1)))
    moves = F.grid_sample(smooth, where, padding_mode="border", align_corners=True)
    return points + magnitude * moves[..., 0, 0].mT
