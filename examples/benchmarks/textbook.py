"""DGCNN as its paper draws it, with a tensor for every edge: the reference for both speed and correctness."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_lightning.networks import DGCNN


def dense_neighbours(features: Tensor, k: int) -> Tensor:
    """`(B, N, C) -> (B, N, k)`, from the whole distance matrix."""
    with torch.no_grad():
        norms = features.square().sum(-1)
        return (2 * features @ features.mT - norms[:, None] - norms[:, :, None]).topk(k).indices


class TextbookDGCNN(nn.Module):
    def __init__(self, widths: Sequence[int] = (64, 64, 128, 256), pooled_width: int = 1024, k: int = 20) -> None:
        super().__init__()
        self.k = k
        self.convolutions = nn.ModuleList(nn.Conv2d(2 * a, b, 1, bias=False) for a, b in pairwise((3, *widths)))
        self.convolutions.append(nn.Conv1d(sum(widths), pooled_width, 1, bias=False))
        self.norms = nn.ModuleList([*(nn.BatchNorm2d(width) for width in widths), nn.BatchNorm1d(pooled_width)])

    def copy_from(self, factored: DGCNN) -> None:
        for convolution, norm, layer in zip(
            self.convolutions, self.norms, [*factored.layers, factored.pool], strict=True
        ):
            convolution.weight.data.copy_(layer.linear.weight.view_as(convolution.weight))
            norm.load_state_dict(layer.norm.state_dict())

    def forward(self, points: Tensor) -> Tensor:
        clouds = torch.arange(len(points), device=points.device)[:, None, None]
        levels = [points.mT]
        for convolution, norm in zip(self.convolutions[:-1], self.norms[:-1], strict=True):
            features = levels[-1].mT.contiguous()
            neighbours = features[clouds, dense_neighbours(features, self.k)]
            centres = features[:, :, None].expand_as(neighbours)
            edges = torch.cat([neighbours - centres, centres], dim=-1).permute(0, 3, 1, 2).contiguous()
            levels.append(F.leaky_relu(norm(convolution(edges)), 0.2).max(-1).values)
        pooled = F.leaky_relu(self.norms[-1](self.convolutions[-1](torch.cat(levels[1:], dim=1))), 0.2)
        return pooled.max(-1).values
