"""numba kernels behind the neighbour operations. Inner loops run over channels, so that they vectorise.

Every output has one writer and a fixed order of additions, so results do not depend on the thread count. All indices
stay in range whatever the values, NaN included. These kernels are parallel and must not run in a forked loader worker.
"""

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

_ROWS_PER_TASK = 64


@njit(inline="always")
def _count_above(values: NDArray, count: int, ranks: NDArray) -> None:
    """For each of the first `count` values, how many of them are greater."""
    for first in range(count):
        value = values[first]
        above = np.int32(0)
        for second in range(count):
            above = np.int32(above + np.int32(values[second] > value))
        ranks[first] = above


@njit(parallel=True, cache=True)
def top_k(products: NDArray, half_norms: NDArray, neighbours: NDArray) -> None:
    """In each row of `products - half_norms` `(B, R, N)`, the columns of the k largest values, unordered.

    Columns are dealt into lanes. The k-th largest lane maximum is a floor for the k-th largest value, so only
    k lanes need a second look, and few more than k values pass it.
    """
    clouds, rows, columns = products.shape
    k = neighbours.shape[2]
    lanes = min(columns, max(32 if columns < 512 else 64, 2 * k))
    tasks = (rows + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK
    for task in prange(clouds * tasks):
        cloud, first_row = task // tasks, task % tasks * _ROWS_PER_TASK
        norms = half_norms[cloud]
        peaks = np.empty(lanes, products.dtype)
        scores = np.empty(columns + 1, products.dtype)
        places = np.empty(columns + 1, np.int32)
        open_lanes = np.empty(lanes + 1, np.int32)
        ranks = np.empty(columns, np.int32)
        for row in range(first_row, min(rows, first_row + _ROWS_PER_TASK)):
            line, chosen = products[cloud, row], neighbours[cloud, row]
            peaks[:] = -np.inf
            for start in range(0, columns, lanes):
                for lane in range(min(lanes, columns - start)):
                    column = np.uint64(start + lane)  # unsigned, so that numba adds no test for negative indices
                    score = line[column] - norms[column]
                    peaks[lane] = score if score > peaks[lane] else peaks[lane]

            _count_above(peaks, lanes, ranks)
            floor, num_open = products.dtype.type(np.inf), 0
            for lane in range(lanes):
                open_lanes[np.uint64(num_open)] = lane
                num_open += ranks[lane] < k
            for place in range(num_open):
                floor = min(floor, peaks[np.uint32(open_lanes[place])])

            found = 0
            for place in range(num_open):
                for position in range(open_lanes[place], columns, lanes):
                    score = line[np.uint64(position)] - norms[np.uint64(position)]
                    scores[np.uint64(found)], places[np.uint64(found)] = score, position
                    found += score >= floor

            if found < k:  # only with NaN, which the caller's result will show
                chosen[:] = 0
                continue
            # Ties at the k-th value can leave more than k: those strictly above it go first.
            _count_above(scores, found, ranks)
            kept = 0
            for place in range(found):
                scores[np.uint64(kept)], places[np.uint64(kept)] = scores[place], places[place]
                kept += ranks[place] < k
            if kept > k:
                order = np.argsort(-scores[:kept], kind="mergesort")
                for slot in range(k):
                    chosen[slot] = places[order[slot]]
            else:
                for slot in range(k):
                    chosen[slot] = places[slot]


@njit(parallel=True, cache=True)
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


@njit(parallel=True, cache=True)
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


@njit(parallel=True, cache=True)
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


@njit(parallel=True, cache=True)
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


@njit(parallel=True, cache=True)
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
