"""Timing and memory measurement for the benchmarks here. Peak memory on the CPU needs Linux."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


def seconds(work: Callable[[], object], calls: int = 1) -> float:
    synchronize = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    synchronize()
    return (time.perf_counter() - start) / calls


def in_turn(works: dict[str, Callable[[], object]], repeats: int, calls: int = 1) -> dict[str, float]:
    """Median times. Taking turns spreads a machine's slow moments over all of them. The first turn is a warm-up."""
    turns = [{name: seconds(work, calls) for name, work in works.items()} for _ in range(repeats + 1)]
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in works}


def _status(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def extra_megabytes(work: Callable[[], object], device: str = "cpu") -> float:
    """How far memory rises during the work. On the CPU, call it in a fresh process, whose heap has no room to spare."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = _status("VmRSS")
    work()
    return (_status("VmHWM") - before) / 1e6


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """Forked from a server that has imported the package and done nothing else."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["uda_lightning"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()
