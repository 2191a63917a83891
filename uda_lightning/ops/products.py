"""Matrix products with a row for every point, in float32, by whatever is fastest on the device."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.dispatch import run_kernel, uses_kernels

_SMALLEST = 1 << 22  # multiplications; below this a kernel costs more than it saves


def _has_kernel(left: Tensor, columns: int) -> bool:
    return (
        not torch.compiler.is_compiling()  # which picks its own
        and uses_kernels(left)
        and left.dtype == torch.float32
        and not torch.is_autocast_enabled(left.device.type)
        and left.numel() * columns >= _SMALLEST
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return run_kernel("linear", inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        rows = gradient.flatten(0, -2)
        return (
            run_kernel("linear", gradient, weight.T, None) if ctx.needs_input_grad[0] else None,
            run_kernel("gram", rows, inputs.flatten(0, -2)) if ctx.needs_input_grad[1] else None,
            rows.sum(0) if ctx.needs_input_grad[2] else None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs weightᵀ + bias`, as `torch.nn.functional.linear`."""
    return (_Linear.apply if _has_kernel(inputs, weight.shape[0]) else F.linear)(inputs, weight, bias)


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean = rows.mean(0)
        centred = rows - mean
        ctx.save_for_backward(centred)
        return mean, run_kernel("gram", centred, centred) / len(rows)

    @staticmethod
    def backward(ctx: Any, to_mean: Tensor, to_covariance: Tensor) -> Tensor:
        (centred,) = ctx.saved_tensors
        return run_kernel("linear", centred, (to_covariance + to_covariance.T) / len(centred), to_mean / len(centred))


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of `(n, C)`, and its covariance divided by n."""
    if _has_kernel(rows, rows.shape[1]):
        return _Moments.apply(rows)
    mean = rows.mean(0)
    centred = rows - mean.detach()  # the covariance does not change with the centre
    return mean, centred.T @ centred / len(rows)
