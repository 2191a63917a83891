"""Neighbour search, and reductions over neighbours and points that build no per-edge tensor."""

from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from uda_lightning.ops.dispatch import full_precision, kernels, uses_kernels
from uda_lightning.ops.products import linear

# Products are made a block of this many values at a time: small enough for a CPU's cache, large enough to fill a GPU.
_CPU_BLOCK = 1 << 20
_DEVICE_BLOCK = 1 << 25


def _array(tensor: Tensor) -> NDArray:
    return tensor.detach().contiguous().numpy()


def _is_exporting() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


@full_precision
def nearest_neighbours(points: Tensor, k: int) -> Tensor:
    """Indices `(B, N, k)` of each point's k nearest in its own cloud `(B, N, C)`, itself included, in any order.

    The nearest points to `x_i` have the largest `x_i·x_j - |x_j|²/2`. Memory grows with N, not N².
    """
    points = points.detach()
    points = points - points.mean(1, keepdim=True)  # far from the origin, the differences would drown in rounding
    clouds, size, _ = points.shape
    k = min(k, size)
    half_norms = 0.5 * points.square().sum(-1)
    if not uses_kernels(points):
        # An exported graph has a free batch size, so its blocks cannot depend on it.
        rows = max(1, _DEVICE_BLOCK // ((8 if _is_exporting() else clouds) * size))
        return torch.cat(
            [
                (block @ points.mT - half_norms[:, None]).topk(k, sorted=False).indices
                for block in points.split(rows, 1)
            ],
            dim=1,
        )

    top_k = kernels().top_k
    neighbours = torch.empty(clouds, size, k, dtype=torch.long)
    group, rows = max(1, _CPU_BLOCK // (4 * size * size)), max(1, _CPU_BLOCK // size)
    for first in range(0, clouds, group):
        part = slice(first, first + group)
        for start in range(0, size, rows):
            block = points[part, start : start + rows]
            products = linear(block[0], points[first])[None] if group == 1 else block @ points[part].mT
            top_k(products.numpy(), _array(half_norms[part]), neighbours[part, start : start + rows].numpy())
    return neighbours


def gather_points(values: Tensor, indices: Tensor) -> Tensor:
    """`values[b, indices[b, ...]]` for values `(B, N, C)`: `(B, ..., C)`."""
    flat = indices.flatten(1)[..., None].expand(-1, -1, values.shape[-1])
    return values.gather(1, flat).unflatten(1, indices.shape[1:])


def _has_bags(values: Tensor) -> bool:
    """`embedding_bag` exports as a loop, and Apple's MPS has no kernel for it before PyTorch 2.10."""
    return values.device.type in ("cpu", "cuda") and not _is_exporting()


def _bag(values: Tensor, neighbours: Tensor, mode: str) -> Tensor:
    clouds, size, _ = values.shape
    rows = neighbours + torch.arange(clouds, device=values.device)[:, None, None] * size
    return F.embedding_bag(rows.flatten(0, 1), values.flatten(0, 1).contiguous(), mode=mode).view(values.shape)


class _EdgeMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, halves: Tensor, neighbours: Tensor, slope: float) -> Tensor:
        clouds, size, width = halves.shape
        outputs = halves.new_empty(clouds, size, width // 2)
        index_type = torch.int16 if size <= torch.iinfo(torch.int16).max else torch.int32
        winners = torch.empty(outputs.shape if ctx.needs_input_grad[0] else (0, 0, 0), dtype=index_type)
        kernels().edge_max(_array(halves), _array(neighbours), slope, outputs.numpy(), winners.numpy())
        ctx.save_for_backward(outputs, winners)
        ctx.slope = slope
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        outputs, winners = ctx.saved_tensors
        halves = outputs.new_empty(*outputs.shape[:2], 2 * outputs.shape[2])
        kernels().edge_max_backward(_array(gradient), _array(outputs), winners.numpy(), ctx.slope, halves.numpy())
        return halves, None, None


def edge_max(halves: Tensor, neighbours: Tensor, slope: float) -> Tensor:
    """`leaky_relu(max_j u_j + v_i)` over each point's neighbours j, for `halves = [u, v]` of `(B, N, 2C)`."""
    if uses_kernels(halves):
        return _EdgeMax.apply(halves, neighbours, slope)
    of_neighbour, of_centre = halves.chunk(2, dim=-1)
    # On CUDA the maximum of `embedding_bag` has no deterministic backward pass.
    gathers = not _has_bags(halves) or (halves.is_cuda and torch.are_deterministic_algorithms_enabled())
    largest = gather_points(of_neighbour, neighbours).amax(2) if gathers else _bag(of_neighbour, neighbours, "max")
    return F.leaky_relu(largest + of_centre, slope)


def _kernel_mean(values: Tensor, neighbours: Tensor, transposed: bool) -> Tensor:
    outputs = values.new_empty(values.shape)
    kernels().neighbour_mean(_array(values), _array(neighbours), transposed, outputs.numpy())
    return outputs


class _NeighbourMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, neighbours: Tensor) -> Tensor:
        ctx.save_for_backward(neighbours)
        return _kernel_mean(values, neighbours, transposed=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _kernel_mean(gradient, ctx.saved_tensors[0], transposed=True), None


def neighbour_mean(values: Tensor, neighbours: Tensor) -> Tensor:
    """The mean of `values` `(B, N, C)` over each point's neighbours."""
    if uses_kernels(values):
        return _NeighbourMean.apply(values, neighbours)
    return _bag(values, neighbours, "mean") if _has_bags(values) else gather_points(values, neighbours).mean(2)


class _LinearMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        clouds, size, _ = inputs.shape
        maxima = inputs.new_empty(clouds, weight.shape[0])
        winners = torch.empty(maxima.shape, dtype=torch.int32)
        column_max = kernels().column_max
        group = max(1, _CPU_BLOCK // (size * weight.shape[0]))
        for first in range(0, clouds, group):
            part = slice(first, first + group)
            column_max(_array(linear(inputs[part], weight)), maxima[part].numpy(), winners[part].numpy())
        ctx.save_for_backward(inputs, weight, winners)
        return maxima

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight, winners = ctx.saved_tensors
        to_inputs, to_weight = inputs.new_empty(inputs.shape), weight.new_empty(weight.shape)
        kernels().linear_max_backward(
            _array(gradient), winners.numpy(), _array(inputs), _array(weight), to_inputs.numpy(), to_weight.numpy()
        )
        return to_inputs, to_weight


def linear_max(inputs: Tensor, weight: Tensor) -> Tensor:
    """`max_n (weight x_n)` over the points of `(B, N, C)`. Only each channel's winning point is differentiated."""
    if uses_kernels(inputs) and not torch.is_autocast_enabled("cpu"):
        return _LinearMax.apply(inputs, weight)
    if _is_exporting() or not torch.is_grad_enabled():
        return F.linear(inputs, weight).amax(1)
    winners = F.linear(inputs.detach(), weight.detach()).argmax(1)
    return (gather_points(inputs, winners) * weight).sum(-1)
