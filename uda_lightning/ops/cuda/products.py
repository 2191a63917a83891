"""Matrix products of float32 on tensor cores, which multiply only shorter numbers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = dict(ROWS=128, COLUMNS=128, STEP=32, num_warps=8, num_stages=3)
MODE = "split"


def precision_for(values: Tensor, is_rough: bool = False) -> str:
    return "ieee" if values.dtype == torch.float64 else "bf16" if is_rough else MODE


@triton.jit
def add_product(total: tl.tensor, left: tl.tensor, right: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """With "split", a value is the sum of two bfloat16s. That keeps 16 of its bits, where TF32 keeps 11."""
    if PRECISION == "split" or PRECISION == "bf16":
        left_high, right_high = left.to(tl.bfloat16), right.to(tl.bfloat16)
        if PRECISION == "split":
            total = tl.dot((left - left_high.to(tl.float32)).to(tl.bfloat16), right_high, total)
            total = tl.dot(left_high, (right - right_high.to(tl.float32)).to(tl.bfloat16), total)
        total = tl.dot(left_high, right_high, total)
    else:
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=total.dtype)
    return total


@triton.jit
def _product(
    left: tl.tensor,
    right: tl.tensor,
    bias: tl.tensor,
    results: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    depth: tl.tensor,
    share: tl.tensor,
    left_down: tl.tensor,
    left_across: tl.tensor,
    right_down: tl.tensor,
    right_across: tl.tensor,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """`results[p] = left right + bias`, over the p-th stretch of `share` terms."""
    tiles, part = tl.cdiv(width, COLUMNS), tl.program_id(1).to(tl.int64)
    rows = (tl.program_id(0) // tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(0) % tiles * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    steps, terms = tl.arange(0, STEP), tl.minimum(share, depth - tl.program_id(1) * share)
    left += rows * left_down + (part * share + steps[None, :]) * left_across
    right += columns * right_across + (part * share + steps[:, None]) * right_down
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, terms, STEP):
        of_left = tl.load(left, (rows < height) & (steps[None, :] < terms - start), 0.0)
        of_right = tl.load(right, (columns < width) & (steps[:, None] < terms - start), 0.0)
        total = add_product(total, of_left, of_right, PRECISION)
        left += STEP * left_across
        right += STEP * right_down
    if bias is not None:
        total += tl.load(bias + columns, columns < width)
    tl.store(results + (part * height + rows) * width + columns, total, (rows < height) & (columns < width))


def _multiply(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    (height, depth), width = left.shape, right.shape[1]
    tiles = triton.cdiv(height, TILE["ROWS"]) * triton.cdiv(width, TILE["COLUMNS"])
    # A small result of many terms would leave most of the GPU idle, so the terms are shared out.
    parts = 1 if bias is not None else max(1, min(256 // tiles, depth // 128))
    share = triton.cdiv(depth, 64 * parts) * 64
    results = left.new_empty(triton.cdiv(depth, share), height, width)
    sizes = height, width, depth, share, *left.stride(), *right.stride()
    _product[tiles, len(results)](left, right, bias, results, *sizes, precision_for(left), **TILE)
    return results.sum(0) if len(results) > 1 else results[0]


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.contiguous()
    return _multiply(inputs.flatten(0, -2), weight.T, bias).unflatten(0, inputs.shape[:-1]).detach()


def gram(left: Tensor, right: Tensor) -> Tensor:
    return _multiply(left.T, right)
