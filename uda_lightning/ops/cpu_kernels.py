"""numba kernels behind the neighbour operations. Inner loops run over channels, so that they vectorise.

Every output has one writer and a fixed order of additions, so results do not depend on the thread count. All indices
stay in range whatever the values, NaN included. These kernels are parallel and must not run in a forked loader worker.
"""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from uda_lightning.ops.compilation import cached_kernel
from uda_lightning.ops.cpu_top_k import top_k as top_k

_ROWS_PER_TASK = 64


@cached_kernel(parallel=True)
def edge_max(halves: NDArray, neighbours: NDArray, slope: float, outputs: NDArray, winners: NDArray) -> None:
    """`leaky_relu(max_j u_j + v_i)` for `halves = [u, v]`, and the neighbour that won each channel."""
    clouds, points, channels = outputs.shape
    leak = halves.dtype.type(slope)
    tasks = (points + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    for task in prange(clouds * tasks):
        cloud, first_row = task // tasks, task % tasks * _ROWS_PER_TASK
        values, links = halves[cloud], neighbours[cloud]
        best = np.empty(channels, halves.dtype)
        winner = np.empty(channels, np.int32)
        for point in range(first_row, min(points, first_row + _ROWS_PER_TASK)):
            best[:] = -np.inf
            winner[:] = links[point, 0]
            last = links.shape[1] - 1
            # Four neighbours a pass keep the running maximum in registers. Repeating the last one is harmless.
            for slot in range(0, last + 1, 4):
                a, b = np.uint32(links[point, slot]), np.uint32(links[point, min(slot + 1, last)])
                c, d = np.uint32(links[point, min(slot + 2, last)]), np.uint32(links[point, min(slot + 3, last)])
                for channel in range(channels):
                    top, who = best[channel], np.uint32(winner[channel])
                    top, who = (values[a, channel], a) if values[a, channel] > top else (top, who)
                    top, who = (values[b, channel], b) if values[b, channel] > top else (top, who)
                    top, who = (values[c, channel], c) if values[c, channel] > top else (top, who)
                    top, who = (values[d, channel], d) if values[d, channel] > top else (top, who)
                    best[channel], winner[channel] = top, who
            for channel in range(channels):
                value = best[channel] + values[point, np.uint64(channels + channel)]
                outputs[cloud, point, channel] = value if value > 0 else value * leak
            if winners.size:
                for channel in range(channels):
                    winners[cloud, point, channel] = winner[channel]


@cached_kernel(parallel=True)
def edge_max_backward(gradient: NDArray, outputs: NDArray, winners: NDArray, slope: float, halves: NDArray) -> None:
    clouds, points, channels = outputs.shape
    leak = halves.dtype.type(slope)
    for cloud in prange(clouds):
        result = halves[cloud]
        for point in range(points):
            for channel in range(channels):
                result[point, channel] = 0
            for channel in range(channels):
                value = gradient[cloud, point, channel]
                result[point, np.uint64(channels + channel)] = (
                    value if outputs[cloud, point, channel] > 0 else value * leak
                )
        for point in range(points):
            for channel in range(channels):
                winner = np.uint32(winners[cloud, point, channel])
                result[winner, channel] += result[point, np.uint64(channels + channel)]


@cached_kernel(parallel=True)
def neighbour_mean(values: NDArray, neighbours: NDArray, transposed: bool, outputs: NDArray) -> None:
    """The mean over each point's neighbours or, transposed, that operation's backward pass."""
    clouds, points, channels = values.shape
    k = neighbours.shape[2]
    share = values.dtype.type(1 / k)
    for cloud in prange(clouds):
        inputs, result = values[cloud], outputs[cloud]
        result[:] = 0
        for point in range(points):
            for slot in range(k):
                other = np.uint64(neighbours[cloud, point, slot])
                giver, taker = (np.uint64(point), other) if transposed else (other, np.uint64(point))
                for channel in range(channels):
                    result[taker, channel] += share * inputs[giver, channel]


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
