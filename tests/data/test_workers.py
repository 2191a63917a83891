import os
import threading

import pytest
import torch

from uda_lightning.data import workers
from uda_lightning.errors import DataError


def square_and_worker(number):
    if number % 10 == 7:
        raise DataError(f"{number} is unreadable")
    return number * number, (os.getpid(), threading.get_ident())


@pytest.mark.parametrize("count", [0, 2, 3, 50])
@pytest.mark.parametrize("kind", ["quick", "processes", "threads"])
def test_only_slow_work_is_shared_out_and_results_keep_their_order(kind, count, monkeypatch):
    if kind == "processes" and not workers._can_fork():
        pytest.skip("needs fork")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(workers, "_can_fork", lambda: kind == "processes")
    monkeypatch.setattr(workers, "_SECONDS_PER_WORKER", 1e3 if kind == "quick" else 1e-12)
    results = list(workers.attempt_all(square_and_worker, range(count), ""))
    expected = [f"{number} is unreadable" if number % 10 == 7 else number * number for number in range(count)]
    assert [str(result) if isinstance(result, DataError) else result[0] for result in results] == expected
    others = {result[1] for result in results if isinstance(result, tuple)} - {square_and_worker(0)[1]}
    assert bool(others) == (kind != "quick" and count == 50)
