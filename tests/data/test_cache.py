import os
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import write_clouds, write_street
from uda_lightning.data import Domain, PointCloudDataModule, SceneDataModule, cache, workers
from uda_lightning.data.points import records


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.setenv("UDA_LIGHTNING_CACHE", str(Path("cache").absolute()))


@pytest.mark.parametrize("seed", range(5))
def test_only_samples_that_were_never_seen_are_computed(seed, monkeypatch):
    monkeypatch.setattr(cache, "_COPIED_BYTES", 50)
    random, seen = np.random.default_rng(seed), set()
    for _ in range(8):
        numbers, asked = random.integers(60, size=random.integers(1, 40)), []

        def compute(places, numbers=numbers, asked=asked):
            asked += numbers[places].tolist()
            return np.array_split(7 * numbers[places], 3)

        rows = cache.cached_rows("settings", [str(number) for number in numbers], np.dtype(np.int64), compute).rows
        assert rows.tolist() == (7 * numbers).tolist() and set(asked) == set(numbers.tolist()) - seen
        seen |= set(asked)


def test_a_new_file_is_the_only_one_that_is_read(monkeypatch):
    write_clouds("cad"), write_clouds("scans", seed=1)
    before = PointCloudDataModule("cad", "scans", num_points=16).identities(Domain.TARGET)
    np.save("scans/chair/1_1b.npy", np.random.default_rng(0).random((40, 3)))
    read, read_cloud = [], records.read_cloud
    monkeypatch.setattr(
        records, "read_cloud", lambda path, *others: read.append(path.name) or read_cloud(path, *others)
    )
    after = PointCloudDataModule("cad", "scans", num_points=16).identities(Domain.TARGET)
    assert read == ["1_1b.npy"] and after[:6] + after[7:] == before


def test_what_was_used_least_lately_makes_room(monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.0025")

    def megabyte(name):
        return cache.cached_array(
            cache.key_of(name), 10**6, np.dtype(np.uint8), lambda: [np.zeros(10**6, np.uint8)]
        ).path

    first, second = megabyte("first"), megabyte("second")
    own = f"cache/{cache.key_of(0)}-mine.npy"
    abandoned = first.with_name("killed.partial")
    abandoned.touch()
    np.save(own, np.zeros(10**6))
    for path, time in ((first, 1), (second, 2), (own, 0)):
        os.utime(path, (time, time))
    megabyte("first")
    monkeypatch.setattr(cache, "_in_use", set())  # as in another process
    third = megabyte("third")
    assert [path.exists() for path in (first, second, third, Path(own))] == [True, False, True, True]
    assert not abandoned.exists()


def test_a_run_keeps_the_scenes_that_its_workers_prepared(monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(workers, "_SECONDS_PER_WORKER", 1e-9)
    for seed in range(20):
        write_street(f"site/{seed}.las", seed, size=300)
    SceneDataModule("site", "site", voxel_size=0.5, num_points=256).summary(Domain.SOURCE)
    assert len(list(Path("cache").rglob("*-voxels.npy"))) == 20
