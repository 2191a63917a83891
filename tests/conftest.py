import os
from contextlib import nullcontext
from pathlib import Path

# Tests run side by side, one to a core. Subprocesses inherit these.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The kernels are compiled once, not for each private cache folder.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "kernels"))
os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_MODE="offline", HF_HUB_OFFLINE="1")

import pytest
import torch

from uda_lightning import ops


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    os.environ["UDA_LIGHTNING_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("wandb"))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(params=["kernels", "pytorch"])
def both_paths(request):
    with ops.pytorch_only() if request.param == "pytorch" else nullcontext():
        yield
