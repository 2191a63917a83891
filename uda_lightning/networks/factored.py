"""Linear → BatchNorm → LeakyReLU → max, computed exactly without the values that the max would throw away.

BatchNorm scales and shifts each channel, and LeakyReLU is monotone. So once the statistics are known, the max can
come first.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_lightning import ops
from uda_lightning.errors import SettingError


@torch.no_grad()
def _track(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor, count: int) -> None:
    """Update the running statistics as `norm` would, from those of `count` values."""
    if isinstance(norm, nn.SyncBatchNorm):
        raise SettingError("The point backbones normalise each process's batch on its own: turn sync_batchnorm off.")
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    norm.num_batches_tracked.add_(1)
    share = norm.momentum if norm.momentum is not None else 1 / norm.num_batches_tracked.to(mean.dtype)
    norm.running_mean.lerp_(mean, share)
    norm.running_var.lerp_(variance * (count / max(count - 1, 1)), share)


def _running(norm: nn.BatchNorm1d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    return norm.running_mean.clone(), norm.running_var  # a later pass may update the mean in place


def _fold(weight: Tensor, norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of `norm(weight x)`, given the statistics of `weight x`."""
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return weight * scale[:, None], norm.bias - mean * scale


class EdgeConv(nn.Module):
    """`max_j LeakyReLU(BatchNorm(W [x_j - x_i, x_i]))` over the k nearest points j: `(B, N, in) -> (B, N, out)`.

    With `W = [A, B]` an edge is `A x_j + (B - A) x_i`: two products a point instead of one an edge.
    """

    def __init__(self, in_width: int, out_width: int, k: int = 20, slope: float = 0.2) -> None:
        super().__init__()
        self.k, self.slope = k, slope
        self.linear = nn.Linear(2 * in_width, out_width, bias=False)
        self.norm = nn.BatchNorm1d(out_width)

    def on_centre(self, weight: Tensor) -> Tensor:
        return weight

    @ops.full_precision  # an edge is the difference of two close values, which half precision would lose
    def forward(self, features: Tensor, neighbours: Tensor | None = None) -> Tensor:
        graph = ops.nearest_neighbours(features, self.k) if neighbours is None else neighbours
        on_difference, on_centre = self.linear.weight.chunk(2, dim=1)
        weights, norm = torch.stack([on_difference, self.on_centre(on_centre) - on_difference]), self.norm
        if norm.training:
            halves = ops.linear(features, weights.flatten(0, 1))
            outputs, statistics = ops.normalised_edge_max(halves, graph, norm.weight, norm.bias, norm.eps, self.slope)
            _track(norm, statistics[0], statistics[1], graph.numel())
            return outputs
        weights, bias = _fold(weights, norm, *_running(norm))
        halves = ops.linear(features, weights.flatten(0, 1), F.pad(bias, (len(bias), 0)))
        return ops.edge_max(halves, graph, self.slope)


class PooledLinear(nn.Module):
    """`max_n LeakyReLU(BatchNorm(W x_n))` over all points: `(B, N, in) -> (B, out)`."""

    def __init__(self, in_width: int, out_width: int, slope: float = 0.2) -> None:
        super().__init__()
        self.slope = slope
        self.linear = nn.Linear(in_width, out_width, bias=False)
        self.norm = nn.BatchNorm1d(out_width)

    @ops.full_precision
    def _statistics(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Those of a linear map follow from the moments of its input."""
        weight, (input_mean, covariance) = self.linear.weight, ops.moments(rows)
        mean, variance = weight @ input_mean, (ops.linear(weight, covariance) * weight).sum(1).clamp_min(0)
        _track(self.norm, mean, variance, len(rows))
        return mean, variance

    def forward(self, features: Tensor) -> Tensor:
        statistics = self._statistics(features.flatten(0, 1)) if self.norm.training else _running(self.norm)
        weight, bias = _fold(self.linear.weight, self.norm, *statistics)
        return F.leaky_relu(ops.linear_max(features, weight) + bias, self.slope)
