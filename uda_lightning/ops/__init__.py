"""Tensor operations on point clouds. Each has a PyTorch form for any device; the hot ones have kernels too."""

from uda_lightning.ops.dispatch import full_precision, pytorch_only
from uda_lightning.ops.edges import edge_max, normalised_edge_max
from uda_lightning.ops.geometry import nearest_in
from uda_lightning.ops.neighbours import gather_points, nearest_neighbours
from uda_lightning.ops.pooling import linear_max
from uda_lightning.ops.products import linear, moments
from uda_lightning.ops.sampling import farthest_points

__all__ = [
    "edge_max",
    "farthest_points",
    "full_precision",
    "gather_points",
    "linear",
    "linear_max",
    "moments",
    "nearest_in",
    "nearest_neighbours",
    "normalised_edge_max",
    "pytorch_only",
]
