"""numba kernels behind the neighbour operations. Inner loops run over channels, so that they vectorise.

Every output has one writer and a fixed order of additions, so results do not depend on the thread count. All indices
stay in range whatever the values, NaN included. These kernels are parallel and must not run in a forked loader worker.
Each parallel loop only calls a serial function, because numba takes many times as long to compile a parallel body.
"""

from typing import Any

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from uda_lightning.ops.compilation import cached_kernel

_ROWS_PER_TASK, _COLUMNS_PER_TASK = 64, 256


@njit
def count_tasks(clouds: int, points: int) -> int:
    return clouds * ((points + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK)


@njit
def rows_of(task: int, points: int) -> tuple[int, range]:
    """A task's cloud, and its share of that cloud's points."""
    signed: Any = np.int64(task)  # prange counts unsigned
    cloud, part = divmod(signed, count_tasks(1, points))
    return cloud, range(part * _ROWS_PER_TASK, min(points, (part + 1) * _ROWS_PER_TASK))


@njit(forceinline=True)
def _four_links(links: NDArray, point: int, slot: int) -> tuple:
    """Four neighbours a pass keep the running values in registers. Past the last one, the point itself stands in."""
    k = links.shape[1]
    return (
        np.uint32(links[point, slot]),
        np.uint32(links[point, slot + 1] if slot + 1 < k else point),
        np.uint32(links[point, slot + 2] if slot + 2 < k else point),
        np.uint32(links[point, slot + 3] if slot + 3 < k else point),
    )


@njit(forceinline=True)
def _best_of_four(top: float, who: np.int32, slot: int, k: int, a: float, b: float, c: float, d: float) -> tuple:
    top, who = (a, np.int32(slot)) if a > top else (top, who)
    top, who = (b, np.int32(slot + 1)) if (b > top) & (slot + 1 < k) else (top, who)
    top, who = (c, np.int32(slot + 2)) if (c > top) & (slot + 2 < k) else (top, who)
    return (d, np.int32(slot + 3)) if (d > top) & (slot + 3 < k) else (top, who)


@njit
def _edge_max(values: NDArray, links: NDArray, rows: range, leak: float, outputs: NDArray, winners: NDArray) -> None:
    channels, k = outputs.shape[1], links.shape[1]
    best, winner = np.empty(channels, values.dtype), np.empty(channels, np.int32)
    for point in rows:
        for at in range(channels):
            best[at], winner[at] = -np.inf, 0
        for slot in range(0, k, 4):
            a, b, c, d = _four_links(links, point, slot)
            for at in range(channels):
                best[at], winner[at] = _best_of_four(
                    best[at], winner[at], slot, k, values[a, at], values[b, at], values[c, at], values[d, at]
                )
        for at in range(channels):
            value = best[at] + values[point, np.uint64(channels + at)]
            outputs[point, at] = value if value > 0 else value * leak
        for at in range(winners.shape[1]):
            winners[point, at] = winner[at]


@cached_kernel(parallel=True)
def edge_max(halves: NDArray, neighbours: NDArray, leak: float, outputs: NDArray, winners: NDArray) -> None:
    """`leaky_relu(max_j u_j + v_i)` for `halves = [u, v]`, and which of the k neighbours won each channel."""
    for task in prange(count_tasks(len(halves), halves.shape[1])):
        cloud, rows = rows_of(task, halves.shape[1])
        _edge_max(halves[cloud], neighbours[cloud], rows, leak, outputs[cloud], winners[cloud])


@njit(fastmath={"contract"})
def _edge_extremes(
    values: NDArray,
    links: NDArray,
    rows: range,
    signs: NDArray,
    origin: NDArray,
    extremes: NDArray,
    winners: NDArray,
    sums: NDArray,
) -> None:
    channels, k, count = extremes.shape[1], links.shape[1], values.dtype.type(links.shape[1])
    best, winner = np.empty(channels, values.dtype), np.empty(channels, np.int32)
    total, squares = np.empty(channels, values.dtype), np.empty(channels, values.dtype)
    own, sign = np.empty(channels, values.dtype), np.empty(channels, values.dtype)
    for at in range(channels):  # a copy is known to overlap nothing, which lets the loops vectorise
        sign[at] = signs[at]
    for point in rows:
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
            extremes[point, at] = own[at] + best[at] * sign[at]
        for at in range(channels):
            offset, spread = own[at] - origin[at], total[at] * sign[at]
            sums[0, at] += spread + count * offset
            sums[1, at] += squares[at] + offset * (spread + spread + count * offset)
        for at in range(winners.shape[1]):
            winners[point, at] = winner[at]


@cached_kernel(parallel=True)
def edge_extremes(
    halves: NDArray,
    neighbours: NDArray,
    signs: NDArray,
    origin: NDArray,
    extremes: NDArray,
    winners: NDArray,
    sums: NDArray,
) -> None:
    """Each point's largest edge, or its smallest where the sign is negative.

    To `sums` `(tasks, 2, C)` it adds all edges' distances from `origin`, and their squares.
    """
    for task in prange(len(sums)):
        cloud, rows = rows_of(task, halves.shape[1])
        _edge_extremes(
            halves[cloud], neighbours[cloud], rows, signs, origin, extremes[cloud], winners[cloud], sums[task]
        )


@cached_kernel(parallel=True)
def activate(rows: NDArray, mean: NDArray, scale: NDArray, bias: NDArray, leak: float, outputs: NDArray) -> None:
    for row in prange(len(rows)):
        for at in range(rows.shape[1]):
            value = (rows[row, at] - mean[at]) * scale[at] + bias[at]
            outputs[row, at] = value if value > 0 else value * leak


@njit
def _activate_backward(
    gradient: NDArray,
    extremes: NDArray,
    mean: NDArray,
    scale: NDArray,
    bias: NDArray,
    leak: float,
    halves: NDArray,
    sums: NDArray,
) -> None:
    points, channels = extremes.shape
    passed = np.empty(channels, halves.dtype)
    for point in range(points):
        for at in range(channels):
            is_active = (extremes[point, at] - mean[at]) * scale[at] + bias[at] > 0
            passed[at] = gradient[point, at] if is_active else gradient[point, at] * leak
        for at in range(channels):
            halves[point, at] = 0
        for at in range(channels):
            halves[point, np.uint64(channels + at)] = passed[at] * scale[at]
        for at in range(channels):
            sums[0, at] += passed[at]
            sums[1, at] += passed[at] * (extremes[point, at] - mean[at])


@cached_kernel(parallel=True)
def activate_backward(
    gradient: NDArray,
    extremes: NDArray,
    mean: NDArray,
    scale: NDArray,
    bias: NDArray,
    leak: float,
    halves: NDArray,
    sums: NDArray,
) -> None:
    """Fills `halves` with 0 and the winning edges' gradient. To `sums` `(B, 2, C)` it adds `Σ g` and `Σ g (e - μ)`."""
    for cloud in prange(len(halves)):
        _activate_backward(gradient[cloud], extremes[cloud], mean, scale, bias, leak, halves[cloud], sums[cloud])


@njit(fastmath={"contract"})
def _edge_scatter(
    values: NDArray, links: NDArray, winners: NDArray, constant: NDArray, linear: NDArray, result: NDArray
) -> None:
    points, channels = winners.shape
    shared, total = np.empty(channels, values.dtype), np.empty(channels, values.dtype)
    passed, winner = np.empty(channels, values.dtype), np.empty(channels, np.int32)
    slope, nothing = linear.copy(), values.dtype.type(0)
    for point in range(points):
        for at in range(channels):
            passed[at], winner[at] = result[point, np.uint64(channels + at)], winners[point, at]
            shared[at], total[at] = constant[at] + slope[at] * values[point, np.uint64(channels + at)], 0
        for slot in range(links.shape[1]):
            other = np.uint32(links[point, slot])
            for at in range(channels):
                owed = (
                    shared[at]
                    + slope[at] * values[other, at]
                    + (passed[at] if winner[at] == np.int32(slot) else nothing)
                )
                total[at] += owed
                result[other, at] += owed
        for at in range(channels):
            result[point, np.uint64(channels + at)] = total[at]


@cached_kernel(parallel=True)
def edge_scatter(
    halves: NDArray, neighbours: NDArray, winners: NDArray, constant: NDArray, linear: NDArray, results: NDArray
) -> None:
    """Hands the gradient in the second half of `results` to the winners.

    Through BatchNorm's statistics every edge e is also owed `constant + linear e`.
    """
    for cloud in prange(len(halves)):
        _edge_scatter(halves[cloud], neighbours[cloud], winners[cloud], constant, linear, results[cloud])


@njit
def _column_max(values: NDArray, first: int, maxima: NDArray, winners: NDArray) -> None:
    count = min(_COLUMNS_PER_TASK, values.shape[1] - first)
    best, winner = np.empty(count, values.dtype), np.empty(count, np.int32)
    for at in range(count):
        best[at], winner[at] = values[0, first + at], 0
    for point in range(1, len(values)):
        for at in range(count):
            value = values[point, np.uint64(first + at)]
            wins = (value > best[at]) | (value != value)
            winner[at] = np.int32(point) if wins else winner[at]
            best[at] = value if wins else best[at]
    for at in range(count):
        maxima[first + at], winners[first + at] = best[at], winner[at]


@cached_kernel(parallel=True)
def column_max(values: NDArray, maxima: NDArray, winners: NDArray) -> None:
    """Each channel's maximum over the points of `(B, N, C)`, and the first point that reaches it."""
    tasks = (values.shape[2] + _COLUMNS_PER_TASK - 1) // _COLUMNS_PER_TASK
    for task in prange(len(values) * tasks):
        cloud = task // tasks
        _column_max(values[cloud], task % tasks * _COLUMNS_PER_TASK, maxima[cloud], winners[cloud])


@njit(fastmath={"contract"})
def _add_multiple(total: NDArray, factor: float, row: NDArray) -> None:
    for at in range(len(row)):
        total[at] += factor * row[at]


@cached_kernel(parallel=True)
def linear_max_backward(
    gradient: NDArray, winners: NDArray, inputs: NDArray, weight: NDArray, to_inputs: NDArray, to_weight: NDArray
) -> None:
    """Adds to the last two."""
    for cloud in prange(len(inputs)):
        for channel in range(len(weight)):
            _add_multiple(to_inputs[cloud, winners[cloud, channel]], gradient[cloud, channel], weight[channel])
    for channel in prange(len(weight)):
        for cloud in range(len(inputs)):
            _add_multiple(to_weight[channel], gradient[cloud, channel], inputs[cloud, winners[cloud, channel]])
