"""Neighbour search in two kernels.

The first writes squared distances, and the least of every eight. The k nearest points lie in the k groups of eight
whose least are smallest, so the second reads only those.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from uda_lightning.ops.cuda.products import add_product

_BLOCK = 1 << 26  # distances held at a time
_GROUP = tl.constexpr(8)
TILE = dict(ROWS=64, COLUMNS=128, STEP=32, num_warps=4, num_stages=2)
MODE = "tf32x3"


@triton.jit(do_not_specialize=["first_tile"])
def _distances(
    points: tl.tensor,
    centres: tl.tensor,
    distances: tl.tensor,
    least: tl.tensor,
    first_tile: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    row_tiles, column_tiles = tl.cdiv(size, ROWS), tl.cdiv(size, COLUMNS)
    local_tile, first_column = tl.program_id(0) // column_tiles, tl.program_id(0) % column_tiles * COLUMNS
    cloud = (first_tile + local_tile) // row_tiles
    rows = (first_tile + local_tile) % row_tiles * ROWS + tl.arange(0, ROWS)
    columns = first_column + tl.arange(0, COLUMNS)
    points += cloud.to(tl.int64) * size * width
    products = tl.zeros((ROWS, COLUMNS), points.dtype.element_ty)
    row_norms, column_norms = tl.zeros((ROWS,), products.dtype), tl.zeros((COLUMNS,), products.dtype)
    for start in range(0, width, STEP):
        axes = start + tl.arange(0, STEP)[None, :]
        centre = tl.load(centres + cloud * width + axes, axes < width, 0.0)
        queries = tl.load(points + rows[:, None] * width + axes, (rows[:, None] < size) & (axes < width), 0.0)
        others = tl.load(points + columns[:, None] * width + axes, (columns[:, None] < size) & (axes < width), 0.0)
        queries, others = queries - centre, others - centre
        row_norms += tl.sum(queries * queries, 1)
        column_norms += tl.sum(others * others, 1)
        products = add_product(products, queries, tl.trans(others), PRECISION)
    squared = row_norms[:, None] + column_norms[None, :] - 2 * products
    # Even NaN must come before the padding, so that every index is a point's.
    squared = tl.where(columns[None, :] < size, tl.where(squared < 1e38, tl.abs(squared), 1e38), float("inf"))
    starts = (local_tile * ROWS + tl.arange(0, ROWS)[:, None]) * column_tiles
    tl.store(distances + starts * COLUMNS + columns[None, :], squared)
    groups = starts * (COLUMNS // _GROUP) + first_column // _GROUP + tl.arange(0, COLUMNS // _GROUP)[None, :]
    tl.store(least + groups, tl.min(tl.reshape(squared, (ROWS, COLUMNS // _GROUP, _GROUP)), 2))


@triton.jit
def _smallest(values: tl.tensor, COUNT: tl.constexpr, SLOTS: tl.constexpr) -> tl.tensor:
    """The places of the `COUNT` smallest of values that are not negative, in a vector of `SLOTS`.

    Such floats order as their bits do. A value's place replaces its last bits, which hold mostly rounding error.
    """
    LENGTH: tl.constexpr = values.shape[0]
    bits = values.to(tl.uint64 if values.dtype == tl.float64 else tl.uint32, bitcast=True)
    keys = bits // LENGTH * LENGTH + tl.arange(0, LENGTH).to(bits.dtype)
    floor, chosen = tl.zeros((), bits.dtype), tl.zeros((SLOTS,), tl.int32)
    for slot in tl.static_range(COUNT):
        floor += tl.min(keys - floor)  # keys that were already taken wrap round to the largest numbers
        chosen = tl.where(tl.arange(0, SLOTS) == slot, (floor % LENGTH).to(tl.int32), chosen)
        floor += 1
    return chosen


@triton.jit(do_not_specialize=["first_row"])
def _select(
    distances: tl.tensor,
    least: tl.tensor,
    neighbours: tl.tensor,
    first_row: tl.tensor,
    size: tl.tensor,
    padded_size: tl.tensor,
    groups: tl.tensor,
    K: tl.constexpr,
    TAKEN: tl.constexpr,
    SLOTS: tl.constexpr,
    GROUPS: tl.constexpr,
) -> None:
    """One warp finds one point's neighbours, from `TAKEN` groups."""
    row = tl.program_id(0)
    cloud, point = (first_row + row) // padded_size, (first_row + row) % padded_size
    if point < size:
        every, slots = tl.arange(0, GROUPS), tl.arange(0, SLOTS)
        taken = _smallest(tl.load(least + row * groups + every, every < groups, float("inf")), TAKEN, SLOTS)
        members = (row * groups + taken[:, None]) * _GROUP + tl.arange(0, _GROUP)[None, :]
        candidates = tl.load(distances + members, slots[:, None] < TAKEN, float("inf"))
        places = _smallest(tl.reshape(candidates, (SLOTS * _GROUP,)), K, SLOTS)
        found = tl.gather(taken, places // _GROUP, 0) * _GROUP + places % _GROUP
        tl.store(neighbours + (cloud.to(tl.int64) * size + point) * K + slots, found, slots < K)


def nearest_neighbours(points: Tensor, k: int) -> Tensor:
    clouds, size, width = points.shape
    tile, precision = dict(TILE), MODE
    if points.dtype == torch.float64:
        tile, precision = {"ROWS": 32, "COLUMNS": 32, "STEP": 16}, "ieee"
    tile["STEP"] = min(tile["STEP"], max(16, triton.next_power_of_2(width)))
    rows, columns = tile["ROWS"], tile["COLUMNS"]
    row_tiles, column_tiles = triton.cdiv(size, rows), triton.cdiv(size, columns)
    held = max(1, min(clouds * row_tiles, _BLOCK // (rows * columns * column_tiles)))
    groups = column_tiles * columns // _GROUP.value
    distances, least = points.new_empty(held * rows, groups, _GROUP.value), points.new_empty(held * rows, groups)
    centres, neighbours = points.mean(1), points.new_empty(clouds, size, k, dtype=torch.long)
    shapes = k, min(k, groups), max(32, triton.next_power_of_2(k)), max(32, triton.next_power_of_2(groups))
    for first in range(0, clouds * row_tiles, held):
        count = min(held, clouds * row_tiles - first)
        _distances[count * column_tiles,](points, centres, distances, least, first, size, width, precision, **tile)
        _select[count * rows,](
            distances, least, neighbours, first * rows, size, row_tiles * rows, groups, *shapes, num_warps=1
        )
    return neighbours
