"""numba kernels behind the neighbour operations. Inner loops run over channels, so that they vectorise.

Every output has one writer and a fixed order of additions, so results do not depend on the thread count. All indices
stay in range whatever the values, NaN included. These kernels are parallel and must not run in a forked loader worker.
"""

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from uda_lightning.ops.compilation import cached_kernel

_ROWS_PER_TASK = 64


@njit(inline="always")
def _four_links(links: NDArray, point: int, slot: int) -> tuple:
    """Four neighbours a pass keep the running values in registers. Past the last one, the point itself stands in."""
    k = links.shape[1]
    return (
        np.uint32(links[point, slot]),
        np.uint32(links[point, slot + 1] if slot + 1 < k else point),
        np.uint32(links[point, slot + 2] if slot + 2 < k else point),
        np.uint32(links[point, slot + 3] if slot + 3 < k else point),
    )


@njit(inline="always")
def _best_of_four(top: float, who: np.int32, slot: int, k: int, a: float, b: float, c: float, d: float) -> tuple:
    top, who = (a, np.int32(slot)) if a > top else (top, who)
    top, who = (b, np.int32(slot + 1)) if (b > top) & (slot + 1 < k) else (top, who)
    top, who = (c, np.int32(slot + 2)) if (c > top) & (slot + 2 < k) else (top, who)
    return (d, np.int32(slot + 3)) if (d > top) & (slot + 3 < k) else (top, who)


@cached_kernel(parallel=True)
def edge_max(halves: NDArray, neighbours: NDArray, slope: float, outputs: NDArray, winners: NDArray) -> None:
    """`leaky_relu(max_j u_j + v_i)` for `halves = [u, v]`, and which of the k neighbours won each channel."""
    clouds, points, channels = outputs.shape
    leak, k = halves.dtype.type(slope), neighbours.shape[2]
    tasks = (points + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    for task in prange(clouds * tasks):
        cloud, first_row = task // tasks, task % tasks * _ROWS_PER_TASK
        values, links = halves[cloud], neighbours[cloud]
        best, winner = np.empty(channels, halves.dtype), np.empty(channels, np.int32)
        for point in range(first_row, min(points, first_row + _ROWS_PER_TASK)):
            for channel in range(channels):
                best[channel], winner[channel] = -np.inf, 0
            for slot in range(0, k, 4):
                a, b, c, d = _four_links(links, point, slot)
                for at in range(channels):
                    best[at], winner[at] = _best_of_four(
                        best[at], winner[at], slot, k, values[a, at], values[b, at], values[c, at], values[d, at]
                    )
            for channel in range(channels):
                value = best[channel] + values[point, np.uint64(channels + channel)]
                outputs[cloud, point, channel] = value if value > 0 else value * leak
            if winners.size:
                for channel in range(channels):
                    winners[cloud, point, channel] = winner[channel]


@cached_kernel(parallel=True, fastmath={"contract"})
def edge_extremes(
    halves: NDArray, neighbours: NDArray, signs: NDArray, origin: NDArray, extremes: NDArray, winners: NDArray
) -> NDArray:
    """Each point's largest edge, or its smallest where the sign is negative.

    Returns the sums of all edges' distances from `origin`, and of their squares, in parts: `(tasks, 2, C)`.
    """
    clouds, points, channels = extremes.shape
    k = neighbours.shape[2]
    tasks, count = (points + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK, halves.dtype.type(k)
    sums = np.zeros((clouds * tasks, 2, channels))
    for task in prange(clouds * tasks):
        cloud, first_row = task // tasks, task % tasks * _ROWS_PER_TASK
        values, links = halves[cloud], neighbours[cloud]
        best, winner = np.empty(channels, halves.dtype), np.empty(channels, np.int32)
        total, squares = np.empty(channels, halves.dtype), np.empty(channels, halves.dtype)
        own, sign = np.empty(channels, halves.dtype), signs.copy()
        for point in range(first_row, min(points, first_row + _ROWS_PER_TASK)):
            for at in range(channels):
                best[at], winner[at], total[at], squares[at], own[at] = -np.inf, 0, 0, 0, values[point, at]
            for slot in range(0, k, 4):
                first, second, third, fourth = _four_links(links, point, slot)
                for at in range(channels):
                    a, b = (values[first, at] - own[at]) * sign[at], (values[second, at] - own[at]) * sign[at]
                    c, d = (values[third, at] - own[at]) * sign[at], (values[fourth, at] - own[at]) * sign[at]
                    best[at], winner[at] = _best_of_four(best[at], winner[at], slot, k, a, b, c, d)
                    total[at] += (a + b) + (c + d)
                    squares[at] += (a * a + b * b) + (c * c + d * d)
            for at in range(channels):
                own[at] += values[point, np.uint64(channels + at)]  # the edge from the point to itself
                extremes[cloud, point, at] = own[at] + best[at] * sign[at]
            for at in range(channels):
                offset, spread = own[at] - origin[at], total[at] * sign[at]
                sums[task, 0, at] += spread + count * offset
                sums[task, 1, at] += squares[at] + offset * (spread + spread + count * offset)
            if winners.size:
                for at in range(channels):
                    winners[cloud, point, at] = winner[at]
    return sums


@cached_kernel(parallel=True)
def activate(rows: NDArray, mean: NDArray, scale: NDArray, bias: NDArray, slope: float, outputs: NDArray) -> None:
    leak = rows.dtype.type(slope)
    for row in prange(len(rows)):
        for at in range(rows.shape[1]):
            value = (rows[row, at] - mean[at]) * scale[at] + bias[at]
            outputs[row, at] = value if value > 0 else value * leak


@cached_kernel(parallel=True)
def activate_backward(
    gradient: NDArray, extremes: NDArray, mean: NDArray, scale: NDArray, bias: NDArray, slope: float, halves: NDArray
) -> NDArray:
    """Fills `halves` with 0 and the winning edges' gradient. Returns each cloud's `Σ g` and `Σ g (e - μ)`."""
    clouds, points, channels = extremes.shape
    leak, sums = halves.dtype.type(slope), np.zeros((clouds, 2, channels))
    for cloud in prange(clouds):
        passed = np.empty(channels, halves.dtype)
        for point in range(points):
            for at in range(channels):
                value = gradient[cloud, point, at]
                is_active = (extremes[cloud, point, at] - mean[at]) * scale[at] + bias[at] > 0
                passed[at] = value if is_active else value * leak
            for at in range(channels):
                halves[cloud, point, at] = 0
            for at in range(channels):
                halves[cloud, point, np.uint64(channels + at)] = passed[at] * scale[at]
            for at in range(channels):
                sums[cloud, 0, at] += passed[at]
                sums[cloud, 1, at] += passed[at] * (extremes[cloud, point, at] - mean[at])
    return sums


@cached_kernel(parallel=True, fastmath={"contract"})
def edge_scatter(
    halves: NDArray,
    neighbours: NDArray,
    winners: NDArray,
    mean: NDArray,
    constant: NDArray,
    linear: NDArray,
    results: NDArray,
) -> None:
    """Hands the gradient in the second half of `results` to the winners.

    Through BatchNorm's statistics every edge is also owed `constant + linear (e - μ)`, unless those are empty.
    """
    clouds, points, channels = winners.shape
    for cloud in prange(clouds):
        values, links, result = halves[cloud], neighbours[cloud], results[cloud]
        shared, total = np.empty(channels, halves.dtype), np.empty(channels, halves.dtype)
        for point in range(points):
            for at in range(channels):
                winner = np.uint32(links[point, np.uint32(winners[cloud, point, at])])
                result[winner, at] += result[point, np.uint64(channels + at)]
            if not linear.size:
                continue
            for at in range(channels):
                shared[at] = constant[at] + linear[at] * (values[point, np.uint64(channels + at)] - mean[at])
                total[at] = 0
            for slot in range(links.shape[1]):
                other = np.uint32(links[point, slot])
                for at in range(channels):
                    owed = shared[at] + linear[at] * values[other, at]
                    total[at] += owed
                    result[other, at] += owed
            for at in range(channels):
                result[point, np.uint64(channels + at)] += total[at]


@cached_kernel(parallel=True)
def column_max(values: NDArray, maxima: NDArray, winners: NDArray) -> None:
    """Each channel's maximum over the points of `(B, N, C)`, and the first point that reaches it."""
    clouds, points, channels = values.shape
    width = 256
    tasks = (channels + width - 1) // width
    for task in prange(clouds * tasks):
        cloud, first = task // tasks, task % tasks * width
        count = min(width, channels - first)
        best = values[cloud, 0, first : first + count].copy()
        winner = np.zeros(count, np.int32)
        for point in range(1, points):
            for channel in range(count):
                value = values[cloud, point, np.uint64(first + channel)]
                wins = (value > best[channel]) | (value != value)
                winner[channel] = np.int32(point) if wins else winner[channel]
                best[channel] = value if wins else best[channel]
        for channel in range(count):
            maxima[cloud, first + channel], winners[cloud, first + channel] = best[channel], winner[channel]


@cached_kernel(parallel=True)
def linear_max_backward(
    gradient: NDArray, winners: NDArray, inputs: NDArray, weight: NDArray, to_inputs: NDArray, to_weight: NDArray
) -> None:
    clouds, _, width = inputs.shape
    channels = weight.shape[0]
    for cloud in prange(clouds):
        to_inputs[cloud] = 0
        for channel in range(channels):
            winner, value = np.uint32(winners[cloud, channel]), gradient[cloud, channel]
            for column in range(width):
                to_inputs[cloud, winner, column] += value * weight[channel, column]
    for channel in prange(channels):
        to_weight[channel] = 0
        for cloud in range(clouds):
            winner, value = np.uint32(winners[cloud, channel]), gradient[cloud, channel]
            for column in range(width):
                to_weight[channel, column] += value * inputs[cloud, winner, column]
