"""Grids over a scene's points, which are in voxels and not negative. Only the occupied cells take memory."""

import math

import numpy as np
from numpy.typing import NDArray

from uda_lightning.errors import DataError

_SIDE = 1 << 21  # cells along an axis, so that three indices fit one integer
_GROUND_SHARE = 0.03  # of a column's voxels may be reflections from below the ground
_LEVELS = 6


def _keys(points: NDArray, size: float) -> NDArray[np.int64]:
    if points.max() / size >= _SIDE - 2:
        raise DataError(f"it spans over {_SIDE:,} voxels. Remove its far outliers, split it, or raise voxel_size")
    keys = np.zeros(len(points), np.int64)
    for axis in points.T:
        keys *= _SIDE
        keys += (axis / size).astype(np.int64) + 1
    return keys


def groups(points: NDArray, size: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The first point in each occupied cell, and each point's cell."""
    return np.unique(_keys(points, size), return_index=True, return_inverse=True)[1:]


def heights_above_ground(points: NDArray, size: float) -> NDArray:
    """The ground is the bottom of the second lowest of the 3 x 3 columns of this width around a point.

    In a sparse column, one stray below the ground would be its bottom. With under three columns, the lowest counts.
    """
    keys, column_of, counts = np.unique(_keys(points[:, :2], size), return_inverse=True, return_counts=True)
    span = float(points[:, 2].max()) + 1
    by_height = np.sort(column_of * span + points[:, 2])  # one sort of numbers is far quicker than one by two keys
    lows = by_height[counts.cumsum() - counts + (_GROUND_SHARE * counts).astype(int)] - np.arange(len(keys)) * span
    around = keys + np.array([[_SIDE * across + along] for across in (-1, 0, 1) for along in (-1, 0, 1)])
    beside = np.searchsorted(keys, around).clip(max=len(keys) - 1)
    lowest, second, third = np.sort(np.where(keys[beside] == around, lows[beside], np.inf), 0)[:3]
    ground = np.where(np.isfinite(third), second, lowest)
    return (points[:, 2] - ground[column_of]).astype(np.float32)


def coarseness(points: NDArray) -> NDArray[np.float32]:
    """A rank for each point, such that the highest ranks, however many are taken, are spread evenly."""
    rows = np.random.default_rng(0).permutation(len(points))
    ranks = np.empty(len(points), np.float32)
    ranks[rows] = np.linspace(1, 0, len(points), endpoint=False)
    for level in range(1, _LEVELS + 1):
        rows = rows[np.sort(np.unique(_keys(points[rows], 2**level), return_index=True)[1])]
        ranks[rows] += 1
    return ranks


def even_cells(ground: NDArray, size: int, heading: float = 0.0) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """An order of places `(n, 2)` in which each stretch of up to `size` is a compact cell, and where those start."""
    cos, sin = math.cos(heading), math.sin(heading)
    axes = np.array([[cos, sin], [-sin, cos]], ground.dtype) @ ground.T
    count = -(-len(ground) // size)
    order, edges = np.arange(len(ground)), np.arange(count + 1) * len(ground) // count
    pending = [(0, count)]
    while pending:
        first, last = pending.pop()
        if last - first > 1:
            middle, part = (first + last) // 2, slice(edges[first], edges[last])
            widest = axes[:, part][:, :: 1 + (part.stop - part.start) // 4096].std(1).argmax()
            split = np.argpartition(axes[widest, part], edges[middle] - edges[first])
            order[part], axes[0, part], axes[1, part] = order[part][split], axes[0, part][split], axes[1, part][split]
            pending += [(first, middle), (middle, last)]
    return order, edges[:-1]
