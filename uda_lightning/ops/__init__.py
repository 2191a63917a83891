"""Tensor operations on point clouds. Each has a PyTorch form for any device; the hot ones have CPU kernels too."""

from uda_lightning.ops.dispatch import full_precision, pytorch_only
from uda_lightning.ops.geometry import nearest_in
from uda_lightning.ops.neighbours import edge_max, gather_points, linear_max, nearest_neighbours, neighbour_mean
from uda_lightning.ops.products import gram, linear, self_gram
from uda_lightning.ops.sampling import farthest_points

__all__ = [
    "edge_max",
    "farthest_points",
    "full_precision",
    "gather_points",
    "gram",
    "linear",
    "linear_max",
    "nearest_in",
    "nearest_neighbours",
    "neighbour_mean",
    "pytorch_only",
    "self_gram",
]
