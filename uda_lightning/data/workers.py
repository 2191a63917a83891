"""Applies a function to many samples in parallel, and keeps the failures beside the results."""

import multiprocessing
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from uda_lightning.errors import DataError
from uda_lightning.terminal import progress_bar

_MOST_NAMED = 5
_TIMED_ITEMS = 3  # the first also loads libraries and kernels
_SECONDS_PER_WORKER, _ITEMS_PER_WORKER = 1.0, 8  # with less to do, a worker costs more than it saves
_SECONDS_PER_PARCEL, _ITEMS_PER_PARCEL = 0.05, 32

Result = TypeVar("Result")


def forks_loader_workers() -> bool:
    """Whether a DataLoader that is left to itself forks."""
    return (multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]) == "fork"


def _can_fork() -> bool:
    """A worker that is started any other way runs the user's script again, and waits for the locks that we hold."""
    forks = sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) in (None, "fork")
    return forks and not multiprocessing.current_process().daemon  # which may have no children


class _Attempts(Dataset):
    """Returns a `DataError` as a value: a loader worker would bury its message in a traceback."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function, self.items = function, items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        try:
            return self.function(self.items[index])
        except DataError as error:
            return DataError(str(error))


def _in_processes(attempts: _Attempts, places: range, workers: int, seconds_each: float) -> Iterator[Any]:
    parcel = min(_ITEMS_PER_PARCEL, 1 + int(_SECONDS_PER_PARCEL / seconds_each))
    options: dict[str, Any] = {"multiprocessing_context": "fork", "generator": torch.Generator()}
    for results in DataLoader(attempts, parcel, sampler=places, collate_fn=list, num_workers=workers, **options):
        yield from results


def _in_threads(attempts: _Attempts, places: range, workers: int) -> Iterator[Any]:
    """Unlike `Executor.map`, this holds only a few results at a time."""
    with ThreadPoolExecutor(workers) as threads:
        pending: deque[Future] = deque()
        for place in places:
            pending.append(threads.submit(attempts.__getitem__, place))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _results(attempts: _Attempts, most_workers: int) -> Iterator[Any]:
    """The first few items show whether the rest are worth sharing out."""
    times, rest = [], range(_TIMED_ITEMS, len(attempts))
    for place in range(min(_TIMED_ITEMS, len(attempts))):
        start = time.perf_counter()
        result = attempts[place]
        times.append(time.perf_counter() - start)
        yield result
    work = min(times, default=0) * len(rest)
    workers = min(
        torch.get_num_threads(), most_workers, len(rest) // _ITEMS_PER_WORKER, int(work / _SECONDS_PER_WORKER)
    )
    if workers < 2:
        yield from (attempts[place] for place in rest)
    elif _can_fork():
        yield from _in_processes(attempts, rest, workers, min(times))
    else:
        yield from _in_threads(attempts, rest, workers)


def attempt_all(
    function: Callable[[Any], Result], items: Sequence[Any], description: str, most_workers: int = 16
) -> Iterator[Result | DataError]:
    """Apply a function to every item in order, in parallel where that pays, with a progress bar."""
    with progress_bar(len(items), description, delay=1, leave=False) as progress:
        for result in _results(_Attempts(function, items), min(most_workers, 16)):
            yield result
            progress.update()


def all_or_errors(results: Iterable[Result | DataError]) -> Iterator[Result]:
    """Stop at the first failure, after a short look for others, so that one message can name several files."""
    errors: list[str] = []
    since_first = 0
    for result in results:
        if isinstance(result, DataError):
            errors.append(str(result))
        elif not errors:
            yield result
        since_first += bool(errors)
        if len(errors) == _MOST_NAMED or since_first > 200:
            break
    if errors:
        raise DataError("\n".join([*errors, "`uda-lightning inspect` lists every unreadable file."]))
