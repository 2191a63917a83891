"""Tiles of a scene, and the stitching of their predictions.

A tile is a column with a fixed number of voxels: a cell, and the nearest voxels around it. So it is small where the
scene is dense and wide where it is sparse.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uda_lightning.data.scenes.preparation import Scene

_CELLS_AROUND = 12  # which hold about five tiles' voxels
_STITCHED_POINTS = 1 << 15  # in one pass through the network


class Tile(NamedTuple):
    inputs: NDArray[np.float32]  # (num_points, width), about its own middle, the coarsest voxels first
    rows: NDArray[np.int64]  # in the scene's voxels; a small scene's are repeated
    margins: NDArray[np.float32]  # each one's distance from the cell


def _gaps(low: NDArray, high: NDArray, from_low: NDArray, from_high: NDArray) -> NDArray:
    """The distances between boxes, or points, on the ground."""
    across, along = (np.maximum(low[:, a] - from_high[a], from_low[a] - high[:, a]).clip(0) for a in (0, 1))
    return np.sqrt(across * across + along * along)


def tile_of(scene: Scene, cell: int, num_points: int, around: float | None = None) -> Tile:
    """The tile of a cell or, with `around` from 0 to 1, a round one about that one of the cell's voxels."""
    cells, inputs = scene.cells, scene.voxels["inputs"]
    start, stop, low, high = cells[cell]
    if around is not None:
        low = high = inputs[start + int(around * (stop - start)), :2]
    gaps = _gaps(cells["low"], cells["high"], low, high)
    gaps[cell] = -1
    near = cells[np.argsort(gaps, kind="stable")[:_CELLS_AROUND]]
    rows = np.concatenate([np.arange(first, last) for first, last in zip(near["start"], near["stop"], strict=True)])
    ground = np.concatenate([inputs[first:last, :2] for first, last in zip(near["start"], near["stop"], strict=True)])
    margins = _gaps(ground, ground, low, high)
    if around is None:
        margins[: stop - start] = -1  # another cell's voxels may lie within this one's box
    chosen = np.argpartition(margins, min(num_points, len(rows)) - 1)[:num_points]
    chosen = np.resize(chosen[np.argsort(-scene.voxels["rank"][rows[chosen]], kind="stable")], num_points)
    values = inputs[rows[chosen]]
    values[:, :3] -= np.median(values[:256, :3], axis=0)
    return Tile(values, rows[chosen], margins[chosen].clip(0))


class Stitched(NamedTuple):
    classes: NDArray[np.int64]  # for each voxel
    confidence: NDArray[np.float32]
    probabilities: NDArray[np.float32]  # (C,), the mean over the voxels


def stitch(
    scene: Scene, num_points: int, logits_of: Callable[[Tensor], Tensor], report: Callable[[int], object] = int
) -> Stitched:
    """Average the probabilities of the tiles that hold a voxel. A tile counts less towards its rim, where it sees less.

    `report` is told how many tiles each batch had.
    """
    sums, step = torch.zeros(0), max(1, _STITCHED_POINTS // num_points)
    for first in range(0, len(scene.cells), step):
        tiles = [tile_of(scene, cell, num_points) for cell in range(first, min(first + step, len(scene.cells)))]
        inputs, rows, margins = (torch.from_numpy(np.stack(part)) for part in zip(*tiles, strict=True))
        weights = 1.001 - margins / margins.amax(1, keepdim=True).clamp_min(1e-6)
        probabilities = logits_of(inputs).float().softmax(-1).cpu() * weights[..., None]
        sums = sums if first else torch.zeros(len(scene.voxels), probabilities.shape[-1])
        sums.index_add_(0, rows.flatten(), probabilities.flatten(0, 1))
        report(len(tiles))
    confidence, classes = sums.div_(sums.sum(1, keepdim=True)).max(1)
    return Stitched(classes.numpy(), confidence.numpy(), sums.mean(0).numpy())
