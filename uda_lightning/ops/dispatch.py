"""Chooses between an operation's PyTorch form and its CPU kernel."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_kernels_enabled = True


@contextmanager
def pytorch_only() -> Iterator[None]:
    """Run the PyTorch forms on the CPU too, as on any other device."""
    global _kernels_enabled
    before, _kernels_enabled = _kernels_enabled, False
    try:
        yield
    finally:
        _kernels_enabled = before


def uses_kernels(tensor: Tensor) -> bool:
    """Kernels read a tensor's memory, which a compiler or exporter cannot follow."""
    return (
        not torch.compiler.is_compiling()
        and _kernels_enabled
        and tensor.device.type == "cpu"
        and tensor.dtype in (torch.float32, torch.float64)
        and not torch.jit.is_tracing()
    )


def kernels() -> ModuleType:
    """The numba kernels, on as many threads as PyTorch uses. Importing numba is slow, so it waits until here."""
    import numba

    from uda_lightning.ops import cpu_kernels

    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # the two share an OpenMP runtime, which numba resets when it starts
        torch.set_num_threads(threads)
    return cpu_kernels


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
