"""Linear → BatchNorm → LeakyReLU → max, computed exactly without the values that the max would throw away.

BatchNorm of a linear map is another linear map, whose statistics follow from the moments of the input. Once it is
folded into the weights only LeakyReLU is left, which is monotone, so the max can come first.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_lightning import ops
from uda_lightning.errors import SettingError

Moments = tuple[Tensor, Tensor, int]  # the input's mean, its covariance, and the number of values behind them


@ops.full_precision
def _fold(weight: Tensor, norm: nn.BatchNorm1d, moments: Callable[[], Moments]) -> tuple[Tensor, Tensor]:
    """The weight and bias of `norm(weight x)`. In training this updates the running statistics as `norm` would."""
    if isinstance(norm, nn.SyncBatchNorm):
        raise SettingError("The point backbones normalise each process's batch on its own: turn sync_batchnorm off.")
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    if norm.training:
        input_mean, covariance, count = moments()
        mean = weight @ input_mean
        variance = (ops.linear(weight, covariance) * weight).sum(1).clamp_min(0)
        with torch.no_grad():
            norm.num_batches_tracked += 1
            share = norm.momentum if norm.momentum is not None else 1 / norm.num_batches_tracked.to(mean.dtype)
            norm.running_mean += share * (mean - norm.running_mean)
            norm.running_var += share * (variance * (count / max(count - 1, 1)) - norm.running_var)
    else:
        mean, variance = norm.running_mean.clone(), norm.running_var  # a later pass may update the mean in place
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return weight * scale[:, None], norm.bias - mean * scale


@ops.full_precision
def _point_moments(features: Tensor) -> Moments:
    rows = features.flatten(0, 1)
    mean = rows.mean(0)
    # The covariance does not change with the centre, so no gradient is owed to it.
    return mean, ops.self_gram(rows - mean.detach()) / len(rows), len(rows)


def _edge_moments(features: Tensor, neighbours: Tensor) -> Moments:
    """The moments of `[x_j, x_i]` over all edges, from three Gram matrices of the points."""
    clouds, size, k = neighbours.shape
    count = clouds * size
    centre = features.detach().mean((0, 1))
    centred = features - centre
    rows = centred.flatten(0, 1)
    around = ops.neighbour_mean(centred, neighbours).flatten(0, 1)
    links = neighbours.flatten(1)
    in_degree = features.new_zeros(clouds, size).scatter_add(1, links, features.new_ones(()).expand(links.shape))

    of_neighbours = ops.self_gram(rows * (in_degree.view(-1, 1) / k).sqrt())
    across = ops.gram(around, rows)
    second = torch.cat([torch.cat([of_neighbours, across], 1), torch.cat([across.T, ops.self_gram(rows)], 1)]) / count
    mean = torch.cat([around.sum(0), rows.sum(0)]) / count
    return mean + centre.repeat(2), second - torch.outer(mean, mean), count * k


class EdgeConv(nn.Module):
    """`max_j LeakyReLU(BatchNorm(W [x_j - x_i, x_i]))` over the k nearest points j: `(B, N, in) -> (B, N, out)`.

    With `W = [A, B]` an edge is `A x_j + (B - A) x_i`: two products a point instead of one an edge.
    """

    def __init__(self, in_width: int, out_width: int, k: int = 20, slope: float = 0.2) -> None:
        super().__init__()
        self.k, self.slope = k, slope
        self.linear = nn.Linear(2 * in_width, out_width, bias=False)
        self.norm = nn.BatchNorm1d(out_width)

    @ops.full_precision  # an edge is the difference of two close values, which half precision would lose
    def forward(self, features: Tensor, neighbours: Tensor | None = None) -> Tensor:
        graph = ops.nearest_neighbours(features, self.k) if neighbours is None else neighbours
        on_difference, on_centre = self.linear.weight.chunk(2, dim=1)
        on_pair = torch.cat([on_difference, on_centre - on_difference], dim=1)
        weight, bias = _fold(on_pair, self.norm, lambda: _edge_moments(features, graph))
        halves = ops.linear(features, torch.cat(weight.chunk(2, dim=1)), torch.cat([torch.zeros_like(bias), bias]))
        return ops.edge_max(halves, graph, self.slope)


class PooledLinear(nn.Module):
    """`max_n LeakyReLU(BatchNorm(W x_n))` over all points: `(B, N, in) -> (B, out)`."""

    def __init__(self, in_width: int, out_width: int, slope: float = 0.2) -> None:
        super().__init__()
        self.slope = slope
        self.linear = nn.Linear(in_width, out_width, bias=False)
        self.norm = nn.BatchNorm1d(out_width)

    def forward(self, features: Tensor) -> Tensor:
        weight, bias = _fold(self.linear.weight, self.norm, lambda: _point_moments(features))
        return F.leaky_relu(ops.linear_max(features, weight) + bias, self.slope)
