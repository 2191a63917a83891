"""The maximum over each point's edges `e_ij = u_j + v_i`, with or without BatchNorm, and with no tensor of edges.

`halves = [u, v]` is `(B, N, 2C)`, and `neighbours` is `(B, N, k)`.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.dispatch import is_exporting, run_kernel, uses_kernels
from uda_lightning.ops.neighbours import gather_points


@torch.library.custom_op("uda_lightning::edge_max", mutates_args=())
def _edge_max(
    halves: Tensor, neighbours: Tensor, norm: Tensor | None, eps: float, slope: float, keeps_winners: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives the outputs, the winning edges' values, their places among the neighbours, and the mean and variance.

    `norm` stacks BatchNorm's weight and bias. Without it, the second and the last result are empty.
    """
    results = _empty_results(halves, neighbours, norm, eps, slope, keeps_winners)
    run_kernel("edge_max", halves.contiguous(), neighbours.contiguous(), norm, eps, slope, *results)
    return results


@_edge_max.register_fake
def _empty_results(
    halves: Tensor, neighbours: Tensor, norm: Tensor | None, eps: float, slope: float, keeps_winners: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    shape, nothing = (*halves.shape[:2], halves.shape[2] // 2), (0, 0, 0)
    return (
        halves.new_empty(shape),
        halves.new_empty(nothing if norm is None else shape),
        halves.new_empty((*shape[:2], shape[2] * keeps_winners), dtype=torch.int16),
        halves.new_empty(2, 0 if norm is None else shape[2]),
    )


@torch.library.custom_op("uda_lightning::edge_max_backward", mutates_args=())
def _edge_max_backward(
    gradient: Tensor,
    halves: Tensor,
    neighbours: Tensor,
    norm: Tensor | None,
    extremes: Tensor,
    winners: Tensor,
    statistics: Tensor,
    eps: float,
    slope: float,
) -> tuple[Tensor, Tensor]:
    """With g the gradient before the LeakyReLU, ê an edge's standard score and M the number of edges:

    `∂β = Σ g`, `∂γ = Σ g ê_winner`, and `∂e_ij = (γ / σ) (g [j wins] - ∂β / M - ê_ij ∂γ / M)`.
    """
    results = halves.new_empty(halves.shape), torch.empty_like(statistics)
    inputs = gradient.contiguous(), halves.contiguous(), neighbours.contiguous(), norm, extremes, winners, statistics
    run_kernel("edge_max_backward", *inputs, eps, slope, *results)
    return results


@_edge_max_backward.register_fake
def _(gradient: Tensor, halves: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return halves.new_empty(halves.shape), torch.empty_like(others[4])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    halves, neighbours, norm, ctx.eps, ctx.slope, _ = inputs
    outputs, extremes, winners, statistics = output
    # Without BatchNorm only the sign of a winning edge matters, and the output has that.
    ctx.save_for_backward(halves, neighbours, norm, outputs if norm is None else extremes, winners, statistics)
    ctx.mark_non_differentiable(extremes, winners, statistics)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, gradient: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    to_halves, to_norm = _edge_max_backward(gradient, *saved, ctx.eps, ctx.slope)
    return to_halves, None, None if saved[2] is None else to_norm, None, None, None


_edge_max.register_autograd(_backward, setup_context=_save)


def _over_neighbours(values: Tensor, neighbours: Tensor, mode: str) -> Tensor:
    """Their "max" or their "mean"."""
    # `embedding_bag` exports as a loop, and Apple's MPS has no kernel for it before PyTorch 2.10.
    has_bags = values.device.type in ("cpu", "cuda") and not is_exporting()
    # On CUDA its maximum has no deterministic backward pass.
    if not has_bags or (mode == "max" and values.is_cuda and torch.are_deterministic_algorithms_enabled()):
        gathered = gather_points(values, neighbours)
        return gathered.amax(2) if mode == "max" else gathered.mean(2)
    clouds, size, _ = values.shape
    rows = neighbours + torch.arange(clouds, device=values.device)[:, None, None] * size
    return F.embedding_bag(rows.flatten(0, 1), values.flatten(0, 1).contiguous(), mode=mode).view(values.shape)


def edge_max(halves: Tensor, neighbours: Tensor, slope: float) -> Tensor:
    """`max_j LeakyReLU(e_ij)`."""
    if uses_kernels(halves):
        return _edge_max(halves, neighbours, None, 0.0, slope, torch.is_grad_enabled())[0]
    of_neighbour, of_centre = halves.chunk(2, dim=-1)
    return F.leaky_relu(_over_neighbours(of_neighbour, neighbours, "max") + of_centre, slope)


def normalised_edge_max(
    halves: Tensor, neighbours: Tensor, weight: Tensor, bias: Tensor, eps: float, slope: float
) -> tuple[Tensor, Tensor]:
    """`max_j LeakyReLU(BatchNorm(e_ij))` with the batch's own statistics, and that mean and variance `(2, C)`."""
    if uses_kernels(halves):
        norm = torch.stack([weight, bias])
        outputs, _, _, statistics = _edge_max(halves, neighbours, norm, eps, slope, torch.is_grad_enabled())
        return outputs, statistics
    centre = halves.detach().mean((0, 1))  # squares of values far from 0 would lose the variance
    u, v = (halves - centre).chunk(2, dim=-1)
    around = _over_neighbours(u, neighbours, "mean")
    mean = (around + v).mean((0, 1))
    squares = _over_neighbours(u.square(), neighbours, "mean") + v * (2 * around + v)
    variance = (squares.mean((0, 1)) - mean.square()).clamp_min(0)
    scale = weight * (variance + eps).rsqrt()
    outputs = edge_max(torch.cat([u * scale, (v - mean) * scale + bias], -1), neighbours, slope)
    return outputs, torch.stack([mean + centre.view(2, -1).sum(0), variance]).detach()
