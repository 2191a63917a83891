"""Chooses between an operation's PyTorch form and its kernel for the CPU."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_kernels_enabled = True


@contextmanager
def pytorch_only() -> Iterator[None]:
    """Run the PyTorch forms, as on a device that has no kernels."""
    global _kernels_enabled
    before, _kernels_enabled = _kernels_enabled, False
    try:
        yield
    finally:
        _kernels_enabled = before


def is_exporting() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


@functools.cache
def has_bfloat16() -> bool:
    """Whether the CPU multiplies in it. Without the instructions, it is several times slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()


def uses_kernels(tensor: Tensor) -> bool:
    return _kernels_enabled and tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64) and not is_exporting()


def run_kernel(name: str, *arguments: Any) -> Any:
    """Call the function of this name in `ops.cpu`, which is imported late because numba is slow to import."""
    kernels = import_module("uda_lightning.ops.cpu")
    with kernels.torchs_threads():
        return getattr(kernels, name)(*(one.detach() if isinstance(one, Tensor) else one for one in arguments))


def _widen(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16) else value


def full_precision(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a function of tensors in at least float32, also under autocast."""

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        device = next(value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)).device.type
        call: Callable[..., Result] = function
        wide_args, wide_kwargs = [_widen(value) for value in args], {name: _widen(kwargs[name]) for name in kwargs}
        if device == "meta" or not torch.is_autocast_enabled(device):
            return call(*wide_args, **wide_kwargs)
        with torch.autocast(device, enabled=False):
            return call(*wide_args, **wide_kwargs)

    return wrapper
