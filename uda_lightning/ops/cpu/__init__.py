"""The CPU's side of each operation: numba kernels, and oneDNN, which is twice as fast as `torch.mm` on AMD cores."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.cpu import kernels
from uda_lightning.ops.cpu.top_k import keep_largest, top_k
from uda_lightning.ops.dispatch import has_bfloat16

_BLOCK = 1 << 20  # values of a product that are made at a time, so that they stay in the cache
_SIDE = 2048


@contextmanager
def torchs_threads() -> Iterator[None]:
    """Run kernels on as many threads as PyTorch uses, and without autocast."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # the two share an OpenMP runtime, which numba resets when it starts
        torch.set_num_threads(threads)
    with torch.autocast("cpu", enabled=False):
        yield


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if inputs.dtype != torch.float32 or not torch.backends.mkldnn.is_available():
        return F.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight.contiguous(), bias, "none", [], "")


def gram(left: Tensor, right: Tensor) -> Tensor:
    """`leftᵀ right` as the weight gradient of a 1 x 1 convolution: the one oneDNN call that transposes nothing."""
    rows = left.shape[0]
    # PyTorch hands a 1 x 1 convolution to oneDNN only from 16 images on.
    images = 16 if rows % 16 == 0 else 1
    outputs, inputs = (
        matrix.contiguous().view(images, rows // images, 1, -1).permute(0, 3, 1, 2) for matrix in (left, right)
    )
    weight = left.new_empty(left.shape[1], right.shape[1], 1, 1)
    gradients = torch.ops.aten.convolution_backward(
        outputs, inputs, weight, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [False, True, False]
    )
    return gradients[1].flatten(1)


def nearest_neighbours(points: Tensor, k: int) -> Tensor:
    clouds, size, _ = points.shape
    points = points - points.mean(1, keepdim=True)
    half_norms = (0.5 * points.square().sum(-1)).numpy()
    neighbours = torch.empty(clouds, size, k, dtype=torch.long)
    group, rows = max(1, _BLOCK // (4 * size * size)), max(1, _BLOCK // size)
    for first in range(0, clouds, group):
        part = slice(first, first + group)
        for start in range(0, size, rows):
            block = points[part, start : start + rows]
            products = linear(block[0], points[first])[None] if group == 1 else block @ points[part].mT
            top_k(products.numpy(), half_norms[part], neighbours[part, start : start + rows].numpy())
    return neighbours


def most_similar(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each block of products serves both its rows and its columns, so only half of them are made."""
    best, places = rows.new_full((len(rows), k), -torch.inf), torch.arange(len(rows))[:, None].repeat(1, k)
    for first in range(0, len(rows), _SIDE):
        for second in range(first, len(rows), _SIDE):
            products = linear(rows[first : first + _SIDE], rows[second : second + _SIDE])
            keep_largest(products.numpy(), first, second, best.numpy(), places.numpy())
    return best.clamp_min_(-1), places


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
    values, links = halves.numpy(), neighbours.numpy()
    leak = values.dtype.type(slope)
    if norm is None:
        kernels.edge_max(values, links, leak, outputs.numpy(), winners.numpy())
        return
    (weight, bias), origin = norm.numpy(), values[0, 0].reshape(2, -1).sum(0)
    signs = np.where(weight < 0, -1, 1).astype(values.dtype)
    sums = np.zeros((kernels.count_tasks.py_func(*values.shape[:2]), *norm.shape))
    kernels.edge_extremes(values, links, signs, origin, extremes.numpy(), winners.numpy(), sums)
    offset, square = sums.sum(0) / links.size
    mean, variance = statistics.numpy()
    mean[:], variance[:] = origin + offset, np.maximum(square - offset * offset, 0)
    scale = weight / np.sqrt(variance + eps)
    kernels.activate(extremes.flatten(0, 1).numpy(), mean, scale, bias, leak, outputs.flatten(0, 1).numpy())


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
    values, links, results = halves.numpy(), neighbours.numpy(), to_halves.numpy()
    zeros = np.zeros(gradient.shape[2], values.dtype)
    weight, bias = (zeros + 1, zeros) if norm is None else norm.numpy()
    mean, variance = (zeros, zeros + 1) if norm is None else statistics.numpy()
    inverse = 1 / np.sqrt(variance + eps)
    scale = weight * inverse
    sums, leak = np.zeros((len(values), 2, len(zeros))), values.dtype.type(slope)
    kernels.activate_backward(gradient.numpy(), extremes.numpy(), mean, scale, bias, leak, results, sums)
    constant = linear_part = zeros
    if norm is not None:
        to_weight, to_bias = to_norm.numpy()
        to_bias[:], to_weight[:] = sums[:, 0].sum(0), sums[:, 1].sum(0) * inverse
        linear_part = -scale * inverse * to_weight / links.size
        constant = -scale * to_bias / links.size - linear_part * mean
    kernels.edge_scatter(values, links, winners.numpy(), constant, linear_part, results)


def linear_max(inputs: Tensor, weight: Tensor, is_rough: bool) -> tuple[Tensor, Tensor]:
    clouds, size, _ = inputs.shape
    maxima = inputs.new_empty(clouds, weight.shape[0])
    winners = torch.empty(maxima.shape, dtype=torch.int32)
    group = max(1, _BLOCK // (size * weight.shape[0]))
    if is_rough and has_bfloat16():
        inputs, weight = inputs.bfloat16(), weight.bfloat16()
    for first in range(0, clouds, group):
        part = slice(first, first + group)
        products = linear(inputs[part], weight).to(maxima.dtype)
        kernels.column_max(products.numpy(), maxima[part].numpy(), winners[part].numpy())
    return maxima, winners


def linear_max_backward(gradient: Tensor, inputs: Tensor, weight: Tensor, winners: Tensor) -> tuple[Tensor, Tensor]:
    results = torch.zeros_like(inputs), torch.zeros_like(weight)
    kernels.linear_max_backward(*(tensor.numpy() for tensor in (gradient, winners, inputs, weight, *results)))
    return results
