"""Matrix products. In float32 on the CPU they go to oneDNN, which is twice as fast as `torch.mm` on AMD cores."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.ops.dispatch import uses_kernels

_SMALLEST_ONEDNN_PRODUCT = 1 << 22  # multiplications; below this the call costs more than it saves


def _uses_onednn(left: Tensor, columns: int) -> bool:
    return (
        uses_kernels(left)
        and left.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
        and left.numel() * columns >= _SMALLEST_ONEDNN_PRODUCT
    )


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def _onednn_gram(left: Tensor, right: Tensor) -> Tensor:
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


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        rows = gradient.flatten(0, -2)
        return (
            _onednn_linear(gradient, weight.T.contiguous()) if ctx.needs_input_grad[0] else None,
            _onednn_gram(rows, inputs.flatten(0, -2)) if ctx.needs_input_grad[1] else None,
            rows.sum(0) if ctx.needs_input_grad[2] else None,
        )


class _Gram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _onednn_gram(left, right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        return (
            _onednn_linear(right, gradient.contiguous()) if ctx.needs_input_grad[0] else None,
            _onednn_linear(left, gradient.T.contiguous()) if ctx.needs_input_grad[1] else None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs weightᵀ + bias`, as `torch.nn.functional.linear`."""
    if _uses_onednn(inputs, weight.shape[0]):
        return _Linear.apply(inputs, weight.contiguous(), bias)
    return F.linear(inputs, weight, bias)


def gram(left: Tensor, right: Tensor) -> Tensor:
    """`leftᵀ right` for `(n, a)` and `(n, b)`."""
    return _Gram.apply(left, right) if _uses_onednn(left, right.shape[1]) else left.T @ right


def self_gram(rows: Tensor) -> Tensor:
    """`rowsᵀ rows`. By symmetry its backward pass needs one product, not two."""
    half = gram(rows, rows.detach())
    return half + half.T - half.detach()
