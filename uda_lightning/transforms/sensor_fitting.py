"""Finds the virtual sensor's settings for an unlabelled target, by approximate Bayesian computation."""

import torch
from torch import Tensor

from uda_lightning.ops import full_precision, gather_points
from uda_lightning.ops.geometry import centre_and_radius, neighbour_offsets, spread_points, squared_distances
from uda_lightning.transforms.sensor import VirtualSensor, any_sensor

_DESCRIBED_POINTS = 128
_TRIALS_PER_CLOUD = 8
_MATCHES_PER_CLOUD = 3
_ROUNDS = 2
_MUTATION = 0.25  # the share of a later round's settings that are drawn afresh
_BATCH = 128


def _spreads(offsets: Tensor) -> Tensor:
    """The deviations along the principal axes of `(..., n, 3)`, the least first."""
    centred = offsets - offsets.mean(-2, keepdim=True)
    return torch.linalg.eigvalsh((centred.mT @ centred).cpu() / offsets.shape[-2]).clamp_min(1e-8).sqrt().to(offsets)


@full_precision
def scan_descriptors(points: Tensor) -> Tensor:
    """How flat, dense, even, rough, compact and complete each cloud is: `(B, 10)`."""
    centre, radius = centre_and_radius(points)
    points = (points - centre) / radius
    offsets = neighbour_offsets(points, 10)
    whole, local, spacing = _spreads(points), _spreads(offsets), offsets.norm(dim=-1).mean(-1).clamp_min(1e-4)
    roughness, usual_spacing = local[..., 0] / local[..., 2], spacing.quantile(0.5, 1)
    from_behind = torch.cat([-points[..., :2], points[..., 2:]], -1)
    asymmetry = squared_distances(from_behind, points).amin(-1).sqrt().mean(1) / usual_spacing
    lengths = [whole[:, 0], whole[:, 1], points[..., 2].std(1), usual_spacing, asymmetry]
    ratios = [spacing.log().std(1), roughness.quantile(0.25, 1), roughness.quantile(0.5, 1)]
    ratios += [(local[..., 1] / local[..., 2]).mean(1), points.norm(dim=-1).quantile(0.5, 1)]
    return torch.stack([*(length.clamp_min(1e-3).log() for length in lengths), *ratios], 1)


def fit_sensor(source: Tensor, target: Tensor) -> Tensor:
    """Rows of settings under which source clouds `(n, M, 3)` look like the target's `(m, N, 3)`.

    Random source clouds are scanned with random settings, and each target cloud keeps the settings of the scans that
    are most like it. A second round tries variations of those. No label takes part.

    Returns:
        What `VirtualSensor` takes as `settings`.
    """
    count, device = min(_DESCRIBED_POINTS, target.shape[1]), target.device
    wanted = torch.cat(
        [scan_descriptors(gather_points(part, spread_points(part, count))) for part in target.split(_BATCH)]
    )
    sensor, num_trials = VirtualSensor(num_points=count), max(_BATCH, _TRIALS_PER_CLOUD * len(target))
    trials, found, scale = any_sensor(num_trials, device), None, None
    for _ in range(_ROUNDS):
        if found is not None:
            parents = found[torch.randint(len(found), (num_trials,), device=device)]
            trials = torch.where(torch.rand_like(parents) < _MUTATION, any_sensor(num_trials, device), parents)
            trials = trials * (parents[:, :1] > 0) * (trials[:, :1] > 0)  # a whole cloud stays whole
        described = []
        for settings in trials.split(_BATCH):
            clouds = source[torch.randint(len(source), (len(settings),), device=device)]
            described.append(scan_descriptors(sensor.scan_with(clouds, settings)[0]))
        made = torch.cat(described)
        scale = made.std(0).clamp_min(1e-3) if scale is None else scale
        found = trials[
            torch.cdist(wanted / scale, made / scale).topk(_MATCHES_PER_CLOUD, largest=False).indices.flatten()
        ]
    assert found is not None
    return found
