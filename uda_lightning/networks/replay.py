"""Replays a backbone's training pass from CUDA graphs.

On a small batch the GPU finishes each kernel before Python has asked for the next. A graph asks for them all at once.
Only the library's own backbones are replayed, because their passes read nothing but their input, weights and buffers.
"""

import weakref
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from uda_lightning.networks.backbones import POINT_BACKBONES
from uda_lightning.ops.dispatch import uses_kernels

_MOST_POINTS = 1 << 15  # of a batch; a larger one keeps the GPU busy anyway, and a graph holds on to its memory
_MOST_GRAPHS = 4
_PLAIN_PASSES = 4  # before a kind of pass is taken to recur


class _RecordedPass:
    """A forward and a backward graph. They read the weights in place, and copies of the input and the buffers."""

    def __init__(self, backbone: nn.Module, inputs: Tensor, kind: tuple) -> None:
        # Aliases have none of the hooks that DDP or a logger put on the parameters.
        weights = {name: p.detach().requires_grad_() for name, p in backbone.named_parameters() if p.requires_grad}
        buffers = {name: buffer.clone() for name, buffer in backbone.named_buffers()}
        self.kind, self.inputs, self.buffers = kind, inputs.clone(), list(buffers.values())
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self.claim: weakref.ref[Tensor] | None = None
        precision = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")

        def forward() -> Tensor:
            with torch.autocast("cuda", *precision, cache_enabled=False):
                return functional_call(backbone, (weights, buffers), self.inputs)

        def backward(outputs: Tensor, gradient: Tensor) -> Tensor:
            with torch.autocast("cuda", enabled=False):
                gradients = torch.autograd.grad(
                    outputs, list(weights.values()), gradient, retain_graph=True, materialize_grads=True
                )
                return torch.cat([of_weight.flatten() for of_weight in gradients])

        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.random.fork_rng([inputs.device]):
            with torch.cuda.stream(stream):  # libraries set themselves up for a stream, which cannot be recorded
                outputs = forward()
                self.gradient = torch.zeros_like(outputs)
                backward(outputs, self.gradient)
                del outputs
            # A loader's thread may pin memory meanwhile.
            with torch.cuda.graph(self.forward, None, stream, "thread_local"):
                outputs = forward()
            with torch.cuda.graph(self.backward, self.forward.pool(), stream, "thread_local"):
                self.gradients = backward(outputs, self.gradient)
        self.outputs = outputs.detach()

    @property
    def is_free(self) -> bool:
        """Whether no backward pass can still need what the last forward pass left in its memory."""
        return self.claim is None or self.claim() is None


def _copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    for is_float in (True, False):  # one kernel copies a list only if it has one type
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0].is_floating_point() == is_float]
        if pairs:
            torch._foreach_copy_([target for target, _ in pairs], [source for _, source in pairs])


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recorded: _RecordedPass, inputs: Tensor, buffers: list[Tensor], *weights: Tensor) -> Tensor:
        _copy_all([recorded.inputs, *recorded.buffers], [inputs, *buffers])
        recorded.forward.replay()
        _copy_all(buffers, recorded.buffers)
        claim = torch.empty(0)  # it lives as long as autograd keeps this pass's saved tensors
        ctx.save_for_backward(claim, *weights)
        ctx.recorded, recorded.claim = recorded, weakref.ref(claim)
        return recorded.outputs.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, *weights = ctx.saved_tensors
        ctx.recorded.gradient.copy_(gradient)
        ctx.recorded.backward.replay()
        parts = ctx.recorded.gradients.clone().split([weight.numel() for weight in weights])
        return None, None, None, *(part.view_as(weight) for part, weight in zip(parts, weights, strict=True))


class _Recordings:
    def __init__(self) -> None:
        self.passes: list[_RecordedPass] = []
        self.misses: Counter[tuple] = Counter()

    def free_pass(self, backbone: nn.Module, inputs: Tensor, kind: tuple) -> _RecordedPass | None:
        self.passes = [recorded for recorded in self.passes if recorded.kind[-1] == kind[-1]]  # the weights may move
        found = next((recorded for recorded in self.passes if recorded.kind == kind and recorded.is_free), None)
        if found is None and len(self.passes) < _MOST_GRAPHS:
            self.misses[kind] += 1
            if self.misses[kind] > _PLAIN_PASSES:
                self.passes.append(found := _RecordedPass(backbone, inputs, kind))
        return found


# Kept beside the modules, which must stay fit to be copied and pickled.
_recordings: weakref.WeakKeyDictionary[nn.Module, _Recordings] = weakref.WeakKeyDictionary()


def forget_recordings(module: nn.Module) -> None:
    """Free the graphs of every backbone in this module."""
    for part in module.modules():
        _recordings.pop(part, None)


def _kind_of_pass(backbone: nn.Module, inputs: Tensor) -> tuple | None:
    """All that a recording takes for granted, or None if this pass cannot be recorded."""
    parts = list(backbone.modules())
    has_hooks = any(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in parts)
    is_ours = all(type(part).__module__.startswith(("torch.nn.", "uda_lightning.")) for part in parts)
    # Without a momentum, BatchNorm reads its count on the host.
    settings = tuple((part.training, getattr(part, "momentum", 0), getattr(part, "p", 0)) for part in parts)
    if has_hooks or not is_ours or any(momentum is None for _, momentum, _ in settings):
        return None
    weights = tuple((weight.data_ptr(), weight.requires_grad) for weight in backbone.parameters())
    precision = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
    return inputs.shape, inputs.dtype, precision, settings, weights


def replayed(backbone: nn.Module, inputs: Tensor) -> Tensor:
    """`backbone(inputs)`, from a recording where that is safe and pays."""
    if not (
        inputs.is_cuda
        and torch.is_grad_enabled()
        and type(backbone) in POINT_BACKBONES.values()
        and not torch.compiler.is_compiling()
        and not inputs.requires_grad
        and inputs.shape[:2].numel() <= _MOST_POINTS
        and uses_kernels(inputs)
        and inputs.device.index == torch.cuda.current_device()
        and not torch.cuda.is_current_stream_capturing()
    ):
        return backbone(inputs)
    weights, kind = (
        [weight for weight in backbone.parameters() if weight.requires_grad],
        _kind_of_pass(backbone, inputs),
    )
    recordings = _recordings.setdefault(backbone, _Recordings())
    recorded = recordings.free_pass(backbone, inputs, kind) if weights and kind else None
    return backbone(inputs) if recorded is None else _Replay.apply(recorded, inputs, list(backbone.buffers()), *weights)
