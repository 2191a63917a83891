"""Compiles numba kernels, and keeps the machine code in the user's cache folder."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from uda_lightning.writing import cache_folder


def cached_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(cache=True)`, which by itself would write into the installed package, where pip leaves the files."""

    def decorate(function: Callable[..., Any]) -> Any:
        config: Any = numba.config
        users_folder = config.CACHE_DIR
        folder = users_folder or str(cache_folder() / "kernels")
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:  # numba would fall back on the package's folder
            return numba.njit(**options)(function)
        config.CACHE_DIR = folder  # it is read here, so the user's own kernels are not affected
        try:
            return numba.njit(cache=True, **options)(function)
        finally:
            config.CACHE_DIR = users_folder

    return decorate
