"""Files that hold many clouds."""

import multiprocessing
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from uda_lightning.data import Domain, PointCloudDataModule, read_points
from uda_lightning.data.points.array_files import OpenStack
from uda_lightning.data.points.cloud import AUTO
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.errors import DataError

CLOUDS = np.random.default_rng(0).random((100, 200, 3), np.float32)
PARTS = np.random.default_rng(1).integers(5, size=(100, 200))


def write_h5():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("data", data=CLOUDS, compression="gzip")
        file["pid"] = PARTS


WRITERS = {
    "plain": lambda: np.savez("a.npz", data=CLOUDS, pid=PARTS),
    "compressed": lambda: np.savez_compressed("a.npz", data=CLOUDS, pid=PARTS),
    "fortran": lambda: np.savez("a.npz", data=np.asfortranarray(CLOUDS), pid=np.asfortranarray(PARTS)),
    "hdf5": write_h5,
}


def written(kind):
    WRITERS[kind]()
    return next(Path().glob("a.*"))


@pytest.mark.parametrize("kind", WRITERS)
def test_rows_may_be_read_in_any_order(kind):
    path, stack = written(kind), OpenStack()
    for row in (3, 50, 7, 99, 0, -2):
        cloud = read_cloud(path, row, AUTO, stack=stack)
        np.testing.assert_array_equal(cloud.points, CLOUDS[row])
        np.testing.assert_array_equal(cloud.labels, PARTS[row])
    with pytest.raises(DataError, match="100 clouds, so none has the index 100"):
        read_points(path, 100)


@pytest.mark.parametrize("kind", WRITERS)
def test_preparing_a_stack_opens_and_unpacks_it_once_and_then_lets_it_go(kind, monkeypatch):
    path, unpacked, opened = written(kind), [], []
    read, open_hdf5 = zipfile.ZipExtFile.read, h5py.File
    monkeypatch.setattr(zipfile.ZipExtFile, "read", lambda *given: unpacked.append(read(*given)) or unpacked[-1])
    monkeypatch.setattr(h5py, "File", lambda *given, **options: opened.append(given) or open_hdf5(*given, **options))
    data = PointCloudDataModule(str(path), str(path), 16, per_point=True, source_columns="x,y,z")
    assert list(data.summary(Domain.SOURCE).label_counts.values()) == np.bincount(PARTS.ravel()).tolist()
    assert sum(map(len, unpacked)) < 1.1 * (CLOUDS.nbytes + PARTS.nbytes) and len(opened) <= 2
    WRITERS[kind]()  # HDF5 would refuse to replace a file that is still open


@pytest.mark.parametrize(
    ("kind", "start", "workers"), [("compressed", "fork", 2), ("hdf5", "fork", 2), ("compressed", "spawn", 1)]
)
def test_workers_do_not_share_their_parents_place_in_a_file(kind, start, workers):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {start}")
    read = partial(read_cloud, written(kind), stack=OpenStack())
    read(0)
    loader = DataLoader(
        range(100), batch_size=None, collate_fn=read, num_workers=workers, multiprocessing_context=start
    )
    np.testing.assert_array_equal([cloud.points for cloud in loader], CLOUDS)
    np.testing.assert_array_equal(read(60).points, CLOUDS[60])


@pytest.mark.parametrize("kind", WRITERS)
def test_threads_do_not_share_a_place_in_a_file(kind):
    with ThreadPoolExecutor(4) as threads:
        clouds = list(threads.map(partial(read_cloud, written(kind), stack=OpenStack()), range(100)))
    np.testing.assert_array_equal([cloud.points for cloud in clouds], CLOUDS)
