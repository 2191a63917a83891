"""The maximum over edges, with BatchNorm's statistics taken in the same pass. A program has a tile of points."""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_VALUES, WARPS, WIDEST = 1024, 4, 128


@triton.jit
def _tile(points: tl.tensor, channels: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return row, channel, (row < points) & (channel < channels)


@triton.jit
def _pair(values: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tuple:
    """Both rows of a `(2, C)`."""
    return (
        tl.load(values + channel, channel < channels, 0.0),
        tl.load(values + channels + channel, channel < channels, 0.0),
    )


@triton.jit
def _add_up(sums: tl.tensor, values: tl.tensor, inside: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> None:
    total = tl.sum(tl.where(inside, values, 0.0), 0, keep_dims=True)
    tl.atomic_add(sums + channel, total.to(tl.float64), channel < channels, sem="relaxed")


@triton.jit
def _gather(
    halves: tl.tensor,
    neighbours: tl.tensor,
    norm: tl.tensor,
    results: tl.tensor,
    winners: tl.tensor,
    sums: tl.tensor,
    points: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    SLOPE: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Without `norm`, the outputs. With it, the winning edges, and sums about the batch's first edge."""
    row, channel, inside = _tile(points, channels, ROWS, COLUMNS)
    of_cloud = halves + row // size * size * 2 * channels + channel
    own = tl.load(halves + row * 2 * channels + channel, inside, 0.0)
    sign = 1.0
    if norm is not None:
        sign = tl.where(tl.load(norm + channel, channel < channels, 0.0) < 0, -1.0, 1.0)
    best, winner = tl.full(own.shape, -float("inf"), own.dtype), tl.zeros(own.shape, tl.int32)
    total, squares = tl.zeros_like(own), tl.zeros_like(own)
    for slot in tl.range(K, loop_unroll_factor=4):
        other = tl.load(neighbours + row * K + slot, row < points, 0)
        step = tl.load(of_cloud + other * 2 * channels, inside, 0.0) - own
        winner = tl.where(step * sign > best, slot, winner)
        best = tl.maximum(step * sign, best)
        total += step
        squares += step * step
    to_itself = own + tl.load(halves + (row * 2 + 1) * channels + channel, inside, 0.0)
    result = to_itself + best * sign
    if norm is None:
        result = tl.where(result > 0, result, result * tl.full((), SLOPE, own.dtype))
    else:
        first_u, first_v = _pair(halves, channel, channels)
        offset = to_itself - (first_u + first_v)
        _add_up(sums, total + K * offset, inside, channel, channels)
        _add_up(sums + channels, squares + offset * (2 * total + K * offset), inside, channel, channels)
    tl.store(results + row * channels + channel, result, inside)
    if winners is not None:
        tl.store(winners + row * channels + channel, winner, inside)


@triton.jit
def _activate(
    halves: tl.tensor,
    norm: tl.tensor,
    extremes: tl.tensor,
    sums: tl.tensor,
    outputs: tl.tensor,
    statistics: tl.tensor,
    points: tl.tensor,
    channels: tl.tensor,
    EPS: tl.constexpr,
    SLOPE: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, channel, inside = _tile(points, channels, ROWS, COLUMNS)
    weight, bias = _pair(norm, channel, channels)
    first_u, first_v = _pair(halves, channel, channels)
    total, squares = _pair(sums, channel, channels)
    share = 1.0 / (tl.full((), K, tl.float64) * points)
    mean = first_u + first_v + (total * share).to(weight.dtype)
    variance = ((squares - total * total * share) * share).to(weight.dtype)
    variance = tl.where(variance < 0, 0.0, variance)
    scale = weight / tl.sqrt(variance + tl.full((), EPS, weight.dtype))
    value = (tl.load(extremes + row * channels + channel, inside) - mean) * scale + bias
    value = tl.where(value > 0, value, value * tl.full((), SLOPE, value.dtype))
    tl.store(outputs + row * channels + channel, value, inside)
    if tl.program_id(0) == 0:
        tl.store(statistics + channel, mean, channel < channels)
        tl.store(statistics + channels + channel, variance, channel < channels)


@triton.jit
def _activate_backward(
    gradient: tl.tensor,
    norm: tl.tensor,
    extremes: tl.tensor,
    statistics: tl.tensor,
    to_halves: tl.tensor,
    sums: tl.tensor,
    points: tl.tensor,
    channels: tl.tensor,
    EPS: tl.constexpr,
    SLOPE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Fills `to_halves` with 0 and the winning edges' gradient, and `sums` with `∂γ` and `∂β`."""
    row, channel, inside = _tile(points, channels, ROWS, COLUMNS)
    value = tl.load(extremes + row * channels + channel, inside, 0.0)
    passed = tl.load(gradient + row * channels + channel, inside, 0.0)
    leaked = passed * tl.full((), SLOPE, value.dtype)
    if norm is None:
        passed = tl.where(value > 0, passed, leaked)
    else:
        weight, bias = _pair(norm, channel, channels)
        mean, variance = _pair(statistics, channel, channels)
        deviation = tl.sqrt(variance + tl.full((), EPS, value.dtype))
        passed = tl.where((value - mean) * (weight / deviation) + bias > 0, passed, leaked)
        _add_up(sums, passed * (value - mean) * (1 / deviation), inside, channel, channels)
        _add_up(sums + channels, passed, inside, channel, channels)
        passed *= weight / deviation
    tl.store(to_halves + row * 2 * channels + channel, tl.zeros_like(passed), inside)
    tl.store(to_halves + (row * 2 + 1) * channels + channel, passed, inside)


@triton.jit
def _scatter(
    halves: tl.tensor,
    neighbours: tl.tensor,
    norm: tl.tensor,
    winners: tl.tensor,
    statistics: tl.tensor,
    sums: tl.tensor,
    to_halves: tl.tensor,
    to_norm: tl.tensor,
    points: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    EPS: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, channel, inside = _tile(points, channels, ROWS, COLUMNS)
    of_cloud, of_centre = row // size * size * 2 * channels + channel, (row * 2 + 1) * channels + channel
    passed = tl.load(to_halves + of_centre, inside, 0.0)
    winner = tl.load(winners + row * channels + channel, inside, 0)
    if norm is None:
        other = tl.load(neighbours + row * K + winner, inside, 0)
        tl.atomic_add(to_halves + of_cloud + other * 2 * channels, passed, inside, sem="relaxed")
    else:
        weight = tl.load(norm + channel, channel < channels, 0.0)
        mean, variance = _pair(statistics, channel, channels)
        to_weight, to_bias = _pair(sums, channel, channels)
        to_weight, to_bias = to_weight.to(mean.dtype), to_bias.to(mean.dtype)
        deviation = tl.sqrt(variance + tl.full((), EPS, mean.dtype))
        factor = -weight / (deviation * K * points)
        linear = factor * to_weight / deviation
        shared = factor * to_bias + linear * (tl.load(halves + of_centre, inside, 0.0) - mean)
        total = tl.zeros_like(passed)
        for slot in tl.range(K, loop_unroll_factor=4):
            places = of_cloud + tl.load(neighbours + row * K + slot, row < points, 0) * 2 * channels
            owed = shared + linear * tl.load(halves + places, inside, 0.0) + tl.where(winner == slot, passed, 0.0)
            tl.atomic_add(to_halves + places, owed, inside, sem="relaxed")
            total += owed
        tl.store(to_halves + of_centre, total, inside)
        if tl.program_id(0) == 0:
            tl.store(to_norm + channel, to_weight, channel < channels)
            tl.store(to_norm + channels + channel, to_bias, channel < channels)


def _tiling(points: int, channels: int, values: int) -> tuple[tuple[int, int], dict[str, int]]:
    columns = min(WIDEST, triton.next_power_of_2(channels))
    rows = values // columns
    return (triton.cdiv(points, rows), triton.cdiv(channels, columns)), {
        "ROWS": rows,
        "COLUMNS": columns,
        "num_warps": WARPS,
    }


def edge_max(
    halves: Tensor,
    neighbours: Tensor,
    norm: Tensor | None,
    eps: float,
    slope: float,
    outputs: Tensor,
    extremes: Tensor,
    winners: Tensor,
    statistics: Tensor,
) -> None:
    (clouds, size, k), channels = neighbours.shape, outputs.shape[2]
    points, sums = clouds * size, None if norm is None else torch.zeros_like(norm, dtype=torch.float64)
    grid, tile = _tiling(points, channels, TILE_VALUES)
    results = outputs if norm is None else extremes, winners if winners.numel() else None, sums
    _gather[grid](halves, neighbours, norm, *results, points, size, channels, slope, k, **tile)
    if norm is not None:
        grid, tile = _tiling(points, channels, 4096)
        _activate[grid](halves, norm, extremes, sums, outputs, statistics, points, channels, eps, slope, k, **tile)


def edge_max_backward(
    gradient: Tensor,
    halves: Tensor,
    neighbours: Tensor,
    norm: Tensor | None,
    extremes: Tensor,
    winners: Tensor,
    statistics: Tensor,
    eps: float,
    slope: float,
    to_halves: Tensor,
    to_norm: Tensor,
) -> None:
    (clouds, size, k), channels = neighbours.shape, gradient.shape[2]
    points, sums = clouds * size, None if norm is None else torch.zeros_like(norm, dtype=torch.float64)
    grid, tile = _tiling(points, channels, 4096)
    _activate_backward[grid](
        gradient, norm, extremes, statistics, to_halves, sums, points, channels, eps, slope, **tile
    )
    grid, tile = _tiling(points, channels, TILE_VALUES)
    _scatter[grid](
        halves, neighbours, norm, winners, statistics, sums, to_halves, to_norm, points, size, channels, eps, k, **tile
    )
