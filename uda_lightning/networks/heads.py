"""Small networks that sit on a backbone's features."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn

from uda_lightning import ops


class PointFeatures(NamedTuple):
    """What one pass of a point backbone's trunk gives."""

    per_point: Tensor  # (B, N, point_width)
    pooled: Tensor  # (B, pooled_width)


class Linear(nn.Linear):
    """`nn.Linear` on the library's faster CPU product, for inputs with a row for every point."""

    def forward(self, inputs: Tensor) -> Tensor:
        return ops.linear(inputs, self.weight, self.bias)


class RowNorm(nn.BatchNorm1d):
    """BatchNorm over every dimension but the last."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(0, -2)).view(inputs.shape)


def mlp(*widths: int, dropout: float = 0.0) -> nn.Sequential:
    """Linear layers of these widths with ReLU between them. It has no BatchNorm, so batches may mix domains freely."""
    layers: list[nn.Module] = []
    for in_width, out_width in pairwise(widths[:-1]):
        layers += [Linear(in_width, out_width), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, Linear(widths[-2], widths[-1]))


def bottleneck(in_width: int, out_width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_width, out_width), RowNorm(out_width), nn.ReLU())


class PointHead(nn.Module):
    """A shared MLP on each point's features joined with its cloud's: `(B, N, outputs or widths[-1])`.

    Each layer has BatchNorm and ReLU, and all but the last have dropout. The first layer's pooled block is applied
    once a cloud.

    Args:
        point_width: Of each point's features.
        pooled_width: Of the cloud's.
        widths: The layers.
        outputs: The width of a last, linear layer, if there is one.
        dropout: Between the layers.
    """

    def __init__(
        self,
        point_width: int,
        pooled_width: int,
        widths: Sequence[int] = (256, 256, 128),
        outputs: int | None = None,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.of_point = Linear(point_width, widths[0], bias=False)
        self.of_cloud = nn.Linear(pooled_width, widths[0], bias=False)
        layers: list[nn.Module] = [RowNorm(widths[0]), nn.ReLU()]
        for in_width, out_width in pairwise(widths):
            layers += [nn.Dropout(dropout), Linear(in_width, out_width, bias=False), RowNorm(out_width), nn.ReLU()]
        if outputs is not None:
            layers.append(Linear(widths[-1], outputs))
        self.layers = nn.Sequential(*layers)

    def forward(self, features: PointFeatures) -> Tensor:
        return self.layers(self.of_point(features.per_point) + self.of_cloud(features.pooled)[:, None])
