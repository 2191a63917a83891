"""Chooses between an operation's PyTorch form and its kernel for the CPU or for CUDA."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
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


@functools.cache
def _triton_starts(device: int) -> bool:
    if torch.version.hip or not find_spec("triton") or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:  # its driver is compiled on first use, and many containers have no C compiler
        import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:
        warnings.warn(f"Triton cannot start, so point networks will be slower on this GPU: {error}", stacklevel=1)
        return False
    return True


@torch.compiler.assume_constant_result
def _has_cuda_kernels(device: int) -> bool:
    # They add up gradients in whatever order the GPU's threads arrive.
    return not torch.are_deterministic_algorithms_enabled() and _triton_starts(device)


def uses_kernels(tensor: Tensor) -> bool:
    return (
        _kernels_enabled
        and tensor.dtype in (torch.float32, torch.float64)
        and (tensor.is_cpu or (tensor.is_cuda and _has_cuda_kernels(tensor.device.index)))
        and not is_exporting()
    )


def run_kernel(name: str, first: Tensor, *others: Any) -> Any:
    """Call the function of this name for the tensor's device. numba and Triton are slow to import, so they wait."""
    arguments = [value.detach() if isinstance(value, Tensor) else value for value in (first, *others)]
    kernels: ModuleType = import_module(f"uda_lightning.ops.{first.device.type}")
    with kernels.running_on(first.device):
        return getattr(kernels, name)(*arguments)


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
