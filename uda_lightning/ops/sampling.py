"""Farthest-point sampling. It runs once a file, while the cache is built, so its kernel is serial and safe to fork."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


def _farthest_points(axes: NDArray, first: int, chosen: NDArray) -> None:
    x, y, z = axes[0], axes[1], axes[2]
    gaps = np.full(x.size, np.inf, np.float32)
    # Floats that are not negative order as their bits do, and an integer maximum vectorises.
    gap_bits = gaps.view(np.int32)
    latest = first
    for step in range(chosen.size):
        chosen[step] = latest
        at_x, at_y, at_z = x[latest], y[latest], z[latest]
        for point in range(x.size):
            dx, dy, dz = x[point] - at_x, y[point] - at_y, z[point] - at_z
            gaps[point] = min(gaps[point], dx * dx + dy * dy + dz * dz)
        gaps[latest] = -1.0  # never chosen twice, even among duplicates
        widest = gap_bits[0]
        for point in range(x.size):
            widest = max(widest, gap_bits[point])
        latest = 0
        while gap_bits[latest] != widest:
            latest += 1


@functools.cache
def _kernel() -> Callable[[NDArray, int, NDArray], None]:
    from uda_lightning.ops.compilation import cached_kernel

    return cached_kernel(nogil=True)(_farthest_points)


def farthest_points(points: NDArray, count: int) -> NDArray[np.int64]:
    """Indices of `count` of the finite points `(N, 3)`, each the farthest from those before it.

    It starts from the point farthest from the centroid, so the result is repeatable. A cloud with fewer points
    gives all of them, then repeats.
    """
    centred = points - points.mean(0)
    squared_radii = np.einsum("ij,ij->i", centred, centred)
    scale = np.sqrt(squared_radii.max()) or 1.0
    chosen = np.empty(min(count, len(points)), np.int64)
    _kernel()(np.ascontiguousarray((centred / scale).T, np.float32), int(squared_radii.argmax()), chosen)
    return np.resize(chosen, count)
