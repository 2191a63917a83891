"""A linear layer whose outputs are reduced to their maximum before they leave the registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from uda_lightning.ops.cuda.products import add_product, precision_for

TILE = dict(ROWS=128, COLUMNS=128, STEP=32, num_warps=8, num_stages=3)


@triton.jit
def _tile_maxima(
    inputs: tl.tensor,
    weight: tl.tensor,
    maxima: tl.tensor,
    winners: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """For `ROWS` channels, the best of `COLUMNS` points."""
    channel_tiles, point_tiles = tl.cdiv(channels, ROWS), tl.cdiv(size, COLUMNS)
    tile = tl.program_id(0) // channel_tiles
    channel = tl.program_id(0) % channel_tiles * ROWS + tl.arange(0, ROWS)
    first, steps = tile % point_tiles * COLUMNS, tl.arange(0, STEP)
    point = first + tl.arange(0, COLUMNS)[None, :]
    weight += channel[:, None] * width + steps[None, :]
    inputs += ((tile // point_tiles).to(tl.int64) * size + point) * width + steps[:, None]
    total = tl.zeros((ROWS, COLUMNS), maxima.dtype.element_ty)
    for start in range(0, width, STEP):
        of_weight = tl.load(weight + start, (channel[:, None] < channels) & (steps[None, :] < width - start), 0.0)
        of_points = tl.load(inputs + start, (point < size) & (steps[:, None] < width - start), 0.0)
        total = add_product(total, of_weight, of_points, PRECISION)
    total = tl.where(point < size, tl.where(total == total, total, float("inf")), -float("inf"))  # so that NaN wins
    best, place = tl.max(total, 1, return_indices=True)
    slots = tile.to(tl.int64) * channels + channel
    tl.store(maxima + slots, tl.where(best == float("inf"), float("nan"), best), channel < channels)
    tl.store(winners + slots, first + place, channel < channels)


def linear_max(inputs: Tensor, weight: Tensor, is_rough: bool) -> tuple[Tensor, Tensor]:
    (clouds, size, width), channels = inputs.shape, len(weight)
    tile = TILE if inputs.dtype == torch.float32 else {"ROWS": 32, "COLUMNS": 32, "STEP": 16}
    maxima = inputs.new_empty(clouds, triton.cdiv(size, tile["COLUMNS"]), channels)
    winners = torch.empty_like(maxima, dtype=torch.int32)
    programs = clouds * maxima.shape[1] * triton.cdiv(channels, tile["ROWS"])
    _tile_maxima[programs,](
        inputs, weight, maxima, winners, size, width, channels, precision_for(inputs, is_rough), **tile
    )
    best, tiles = maxima.max(1)
    return best, winners.gather(1, tiles[:, None])[:, 0]


@triton.jit
def _to_winners(
    gradient: tl.tensor,
    inputs: tl.tensor,
    weight: tl.tensor,
    winners: tl.tensor,
    to_inputs: tl.tensor,
    to_weight: tl.tensor,
    clouds: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    channel = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (channel < channels) & (column < width)
    own = tl.load(weight + channel * width + column, inside, 0.0)
    total = tl.zeros_like(own)
    for cloud in range(clouds):
        value = tl.load(gradient + cloud * channels + channel, channel < channels, 0.0)
        winner = tl.load(winners + cloud * channels + channel, channel < channels, 0)
        places = (cloud * size + winner).to(tl.int64) * width + column
        total += value * tl.load(inputs + places, inside, 0.0)
        tl.atomic_add(to_inputs + places, value * own, inside, sem="relaxed")
    tl.store(to_weight + channel * width + column, total, inside)


def linear_max_backward(gradient: Tensor, inputs: Tensor, weight: Tensor, winners: Tensor) -> tuple[Tensor, Tensor]:
    results, (channels, width) = (torch.zeros_like(inputs), torch.empty_like(weight)), weight.shape
    grid = triton.cdiv(channels, 4), triton.cdiv(width, 128)
    _to_winners[grid](gradient, inputs, weight, winners, *results, *inputs.shape, channels, 4, 128)
    return results
