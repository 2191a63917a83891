"""What a range sensor would make of whole clouds `(B, M, 3)` in the unit ball. It is batched, on the device."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.deformations import turn
from uda_lightning.ops.dispatch import full_precision
from uda_lightning.ops.geometry import centre_and_radius
from uda_lightning.ops.neighbours import gather_points, nearest_neighbours

MOST_VIEWPOINTS = 3
_PIXELS_PER_POINT = 0.38  # with more, the back of a shape would show between the points of its front
_VISIBLE_DEPTH = 0.12  # behind the nearest point of a pixel
_LEAST_KEPT = 0.04  # of a cloud's points; cuts and occluders that would leave less are not applied
_LINE_WIDTH = 0.3  # of the gap between scan lines


class ScanSettings(NamedTuple):
    """A column `(B, 1)` for each setting. Lengths are in radii of the cloud, and all zeros leave it as it is."""

    viewpoints: Tensor  # with none, every point is seen
    elevation: Tensor  # radians above the horizon
    closeness: Tensor  # 1 / distance, for perspective
    bottom_cut: Tensor  # the share of the picture that is lost from below
    side_cut: Tensor  # the same from any other side
    occluder: Tensor  # the radius of two things in the way
    scan_lines: Tensor  # across the object, as from a LiDAR
    thinning: Tensor  # how fast the density falls across the picture
    noise: Tensor  # along the ray, for each point on its own
    waviness: Tensor  # along the ray, shared by neighbours
    flying: Tensor  # how far mixed pixels trail behind the outline
    floor: Tensor  # the share of points that are floor
    neighbour: Tensor  # how far off a second, touching copy stands, in the object's widths
    tilt: Tensor  # radians
    stretch: Tensor  # of each axis


class _Picture(NamedTuple):
    across: Tensor  # (B, M), from -1 to 1
    up: Tensor
    pixels: Tensor  # (B, M), each point's place in a square picture
    is_visible: Tensor
    direction: Tensor  # (B, 1, 3), in which the sensor looks


def _uniform(like: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    return torch.empty_like(like).uniform_(low, high)


def _from_0_to_1(values: Tensor) -> Tensor:
    low, high = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    return (values - low) / (high - low).clamp_min(1e-12)


@full_precision
def densify(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The points, then new ones between near neighbours up to `count`. Also gives the point that each came from."""
    clouds, size, _ = points.shape
    origins = (torch.arange(max(count, size), device=points.device) % size).expand(clouds, -1)
    if count <= size:
        return points, origins
    near, starts = nearest_neighbours(points, 6), origins[:, size:]
    partners = near.flatten(1).gather(1, starts * near.shape[2] + torch.randint_like(starts, near.shape[2]))
    added = gather_points(points, starts)
    added = added.lerp(gather_points(points, partners), _uniform(added[..., :1], 0.2, 0.5))
    return torch.cat([points, added], 1), origins


def _staged(points: Tensor, settings: ScanSettings) -> tuple[Tensor, Tensor]:
    """The object, stretched, with its neighbour and its floor. Also gives which points `(B, M)` are floor."""
    points = points * (1 + settings.stretch[..., None] * _uniform(points[:, :1], -1, 1))
    low, high = points.amin(1, keepdim=True), points.amax(1, keepdim=True)
    heading = _uniform(settings.neighbour, 0, 2 * math.pi)
    beside = torch.stack([heading.cos(), heading.sin(), torch.zeros_like(heading)], -1) * (high - low)
    is_odd = torch.arange(points.shape[1], device=points.device)[:, None] % 2
    points = points.addcmul(beside * settings.neighbour[..., None], is_odd.to(points.dtype))
    is_floor = torch.rand_like(points[..., 0]) < settings.floor
    x, y, z = points.unbind(-1)
    spread = 1 + 0.2 * is_floor  # the floor is the object's shadow, a little wider
    return torch.stack([x * spread, y * spread, torch.where(is_floor, low[..., 2], z)], 1).mT, is_floor


def _look(points: Tensor, settings: ScanSettings, side: int) -> _Picture:
    """From a random heading, through a depth buffer of `side` x `side` pixels."""
    heading, elevation = _uniform(settings.elevation, 0, 2 * math.pi), settings.elevation
    forward = -torch.cat([heading.cos() * elevation.cos(), heading.sin() * elevation.cos(), elevation.sin()], 1)
    right = torch.cat([-heading.sin(), heading.cos(), torch.zeros_like(heading)], 1)
    across, up, depth = (torch.stack([right, torch.linalg.cross(right, forward), forward], 1) @ points.mT).unbind(1)
    shrink = 1 / (1 + settings.closeness * depth)
    across, up = across * shrink, up * shrink
    column, row = (((place + 1) * (side / 2)).floor_().clamp_(0, side - 1) for place in (across, up))
    pixels = row.add_(column, alpha=side).long()
    front = depth.new_full((len(points), side * side), torch.inf).scatter_reduce(1, pixels, depth, "amin")
    return _Picture(across, up, pixels, depth <= front.gather(1, pixels) + _VISIBLE_DEPTH, forward[:, None])


def _is_returned(picture: _Picture, settings: ScanSettings) -> Tensor:
    """Within the frame, not behind an occluder, on a scan line, and not thinned out."""
    across, up, height = picture.across, picture.up, _from_0_to_1(picture.up)
    angle = _uniform(settings.side_cut, 0, 2 * math.pi)
    along = _from_0_to_1(across * angle.cos() + up * angle.sin())
    returned = (height >= settings.bottom_cut) & (along >= settings.side_cut)
    for _ in range(2):
        middle = torch.randint(across.shape[1], (len(across), 1), device=across.device)
        wide, high = ((place - place.gather(1, middle)) * _uniform(angle, 1, 2.5) for place in (across, up))
        returned &= wide.square() + high.square() >= settings.occluder.square()
    returned &= (height * settings.scan_lines).frac() < _LINE_WIDTH
    return returned & (torch.rand_like(along) < (-settings.thinning * along).exp())


def _is_on_outline(pixels: Tensor, kept: Tensor, side: int) -> Tensor:
    filled = torch.zeros(len(pixels), side * side, device=pixels.device).scatter_add(1, pixels, kept.float()) > 0
    return (F.avg_pool2d(filled.float().view(-1, 1, side, side), 3, 1, 1) < 0.8).flatten(1).gather(1, pixels)


def _range_errors(points: Tensor, on_outline: Tensor, settings: ScanSettings) -> Tensor:
    frequencies = 4 * torch.randn(len(points), 3, 5, device=points.device, dtype=points.dtype)
    waves = (points @ frequencies + _uniform(frequencies[:, :1], 0, 2 * math.pi)).sin()
    errors = settings.noise * torch.randn_like(points[..., 0]) + settings.waviness * waves[..., 1:].sum(-1)
    # A pixel that straddles the outline lands between the object and what is behind it, along parts of that outline.
    is_mixed = on_outline & (waves[..., 0] > _uniform(settings.flying, -0.5, 1))
    return errors + settings.flying * is_mixed * _uniform(errors, -1, 1).clamp_min(0).square()


@full_precision
def scan(points: Tensor, settings: ScanSettings, count: int) -> tuple[Tensor, Tensor]:
    """`count` points of each scan, and the point `(B, count)` that each came from, which is -1 for the floor.

    The first of the points that remain are taken, so clouds in farthest-point order give evenly spread scans.
    """
    size = points.shape[1]
    side = max(2, int(math.sqrt(size * _PIXELS_PER_POINT)))
    points, is_floor = _staged(points, settings)
    centre, radius = centre_and_radius(points)
    points = (points - centre) / radius
    pictures = [_look(points, settings, side) for _ in range(MOST_VIEWPOINTS)]
    first, seen = pictures[0], settings.viewpoints == 0
    for number, picture in enumerate(pictures):
        seen = seen | (picture.is_visible & (settings.viewpoints > number))
    kept = seen & _is_returned(first, settings)
    kept = torch.where(kept.sum(1, keepdim=True) < _LEAST_KEPT * size, seen, kept)

    slots, available = torch.arange(count, device=points.device), kept.sum(1, keepdim=True).clamp_min(1)
    origins = torch.searchsorted(kept.cumsum(1), slots % available + 1).clamp_max(size - 1)
    scanned = gather_points(points, origins)
    scanned = scanned + (slots >= available)[..., None] * torch.randn_like(scanned) * (0.3 / side)  # repeats part
    rays = F.normalize(first.direction + settings.closeness[..., None] * scanned, dim=-1)
    on_outline = _is_on_outline(first.pixels, kept, side).gather(1, origins)
    scanned = scanned + _range_errors(scanned, on_outline, settings)[..., None] * rays
    for axis in (0, 1):
        scanned = turn(scanned, (settings.tilt * torch.randn_like(settings.tilt))[:, 0], axis)
    return scanned * radius + centre, origins.masked_fill(is_floor.gather(1, origins), -1)
