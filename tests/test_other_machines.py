"""What can be shown here about macOS, Windows and Apple's GPUs, and about an installed package."""

import shutil
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import REPOSITORY, python, write_clouds
from uda_lightning.networks import DGCNN, TimmBackbone

UNGUARDED = """
import multiprocessing, torch
from uda_lightning.data import PointCloudDataModule, workers
multiprocessing.set_start_method("spawn", force=True)
torch.set_num_threads(2)
workers._SECONDS_PER_WORKER = 1e-9  # as if the files were slow to read
print("started")
PointCloudDataModule("cad", "scans", num_points=16).setup("fit")
"""

GUARDED = """
import multiprocessing, os, torch
from uda_lightning.data import PairedDataModule

class Pids(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, index): return torch.tensor([os.getpid()]), 0

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    data = PairedDataModule(Pids(), Pids(), num_workers=1)
    loader = data.train_dataloader()
    print(len({int(batch.source.inputs[0]) for _ in range(2) for batch in loader}))
    print(len({int(batch.inputs[0]) for _ in range(2) for batch in data.pool_dataloader("target")}))
"""


def test_a_script_without_a_main_guard_runs_once_where_processes_are_spawned():
    write_clouds("cad", count=50), write_clouds("scans", count=50, seed=1)
    Path("script.py").write_text(UNGUARDED)
    assert python("script.py", seconds=200).stdout.split() == ["started"]


def test_spawned_loader_workers_outlive_an_epoch():
    Path("script.py").write_text(GUARDED)
    assert python("script.py", seconds=200).stdout.split() == ["1", "1"]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append(f"{function} {kwargs}")
        return function(*args, **(kwargs or {}))


def test_a_device_that_is_neither_cpu_nor_cuda_gets_only_plain_operations():
    clouds, images = DGCNN((4, 4), 8, 3).to("meta"), TimmBackbone("test_resnet", pretrained=False).to("meta")
    with Recorder() as recorder:
        clouds(torch.empty(2, 16, 3, device="meta")).sum().backward()
        images(torch.empty(2, 3, 32, 32, device="meta"))
    calls = " ".join(recorder.calls)
    assert "gather" in calls and "embedding_bag" not in calls and "channels_last" not in calls


def test_nothing_is_written_into_the_installed_package():
    shutil.copytree(REPOSITORY / "uda_lightning", "site/uda_lightning", ignore=shutil.ignore_patterns("__pycache__"))
    installed = set(Path("site").rglob("*"))
    Path("a_file").touch()
    script = "import numpy, uda_lightning.ops as ops; print(ops.__file__, ops.farthest_points(numpy.eye(3), 2))"
    for cache in ("cache", "a_file/unwritable"):
        environment = {"PYTHONPATH": "site", "NUMBA_CACHE_DIR": "", "UDA_LIGHTNING_CACHE": cache}
        assert "site" in python("-B", "-c", script, env=environment).stdout
    assert set(Path("site").rglob("*")) == installed and list(Path("cache/kernels").rglob("*.nbc"))
