"""CUDA's side of each operation, in Triton."""

from torch.cuda import device as running_on

from uda_lightning.ops.cuda.edges import edge_max, edge_max_backward
from uda_lightning.ops.cuda.neighbours import nearest_neighbours
from uda_lightning.ops.cuda.pooling import linear_max, linear_max_backward
from uda_lightning.ops.cuda.products import gram, linear

__all__ = [
    "edge_max",
    "edge_max_backward",
    "gram",
    "linear",
    "linear_max",
    "linear_max_backward",
    "nearest_neighbours",
    "running_on",
]
