"""The maximum of a linear layer over a cloud's points. Only each channel's winning point is differentiated."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.dispatch import is_exporting, run_kernel, uses_kernels
from uda_lightning.ops.neighbours import gather_points


@torch.library.custom_op("uda_lightning::linear_max", mutates_args=())
def _linear_max(inputs: Tensor, weight: Tensor, is_rough: bool) -> tuple[Tensor, Tensor]:
    """The maxima and their points. With `is_rough`, the product may be made in bfloat16."""
    return run_kernel("linear_max", inputs.contiguous(), weight.contiguous(), is_rough)


@_linear_max.register_fake
def _(inputs: Tensor, weight: Tensor, is_rough: bool) -> tuple[Tensor, Tensor]:
    shape = inputs.shape[0], weight.shape[0]
    return inputs.new_empty(shape), inputs.new_empty(shape, dtype=torch.int32)


@torch.library.custom_op("uda_lightning::linear_max_backward", mutates_args=())
def _linear_max_backward(gradient: Tensor, inputs: Tensor, weight: Tensor, winners: Tensor) -> tuple[Tensor, Tensor]:
    return run_kernel("linear_max_backward", gradient.contiguous(), inputs.contiguous(), weight.contiguous(), winners)


@_linear_max_backward.register_fake
def _(gradient: Tensor, inputs: Tensor, weight: Tensor, winners: Tensor) -> tuple[Tensor, Tensor]:
    return inputs.new_empty(inputs.shape), weight.new_empty(weight.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1])


def _backward(ctx: Any, gradient: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    return *_linear_max_backward(gradient, *ctx.saved_tensors), None


_linear_max.register_autograd(_backward, setup_context=_save)


def linear_max(inputs: Tensor, weight: Tensor) -> Tensor:
    """`max_n (weight x_n)` over the points of `(B, N, C)`."""
    if uses_kernels(weight):
        return _linear_max(inputs.to(weight.dtype), weight, torch.is_autocast_enabled(inputs.device.type))[0]
    if is_exporting() or not torch.is_grad_enabled():
        return F.linear(inputs, weight).amax(1)
    winners = F.linear(inputs.detach(), weight.detach()).argmax(1)
    return (gather_points(inputs, winners) * weight).sum(-1)
