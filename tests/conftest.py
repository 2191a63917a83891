import gc
import os
import warnings
from contextlib import nullcontext
from pathlib import Path

# Tests run side by side, one to a core. Subprocesses inherit these.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The kernels are compiled once, not for each private cache folder.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "kernels"))
os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_MODE="offline", HF_HUB_OFFLINE="1")

import pytest
import torch

from tests.support import TINY_IMAGES, TINY_POINTS, fit_run, write_bodies, write_clouds, write_images
from uda_lightning import ops


def pytest_collection_modifyitems(items):
    gc.freeze()  # what has been imported stays, so the collector need not visit it again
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
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))  # a spare thread would spin against the other worker


@pytest.fixture(params=["kernels", "pytorch"])
def both_paths(request):
    with ops.pytorch_only() if request.param == "pytorch" else nullcontext():
        yield


@pytest.fixture(params=["cpu-kernels", "cpu-pytorch", pytest.param("cuda-pytorch", marks=pytest.mark.cuda)])
def device(request):
    """The CPU with its kernels, and each device with the PyTorch forms."""
    name, path = request.param.split("-")
    with ops.pytorch_only() if path == "pytorch" else nullcontext():
        yield name


def trained(tmp_path_factory, write, *arguments):
    folder, before = tmp_path_factory.mktemp("trained"), os.getcwd()  # noqa: PTH109
    os.chdir(folder)
    try:
        write("source"), write("target", seed=1)
        with warnings.catch_warnings(action="ignore"):
            run = fit_run(
                *arguments,
                "--data.source=source",
                "--data.target=target",
                "--data.steps_per_epoch=12",
                "--model.learning_rate=0.02",
            )
    finally:
        os.chdir(before)
    return folder / run / "checkpoints" / "last.ckpt"


@pytest.fixture(scope="session")
def points_checkpoint(tmp_path_factory, private_folders):
    arguments = ["--config=points_cpu.yaml", "--config=method/ptsfa.yaml", *TINY_POINTS, "--data.rotate=false"]
    return trained(tmp_path_factory, write_clouds, *arguments, "--data.target_up_axis=-z")


@pytest.fixture(scope="session")
def segmentation_checkpoint(tmp_path_factory, private_folders):
    write = lambda root, **options: write_bodies(root, ids=(10, 20, 30), **options)  # noqa: E731
    return trained(
        tmp_path_factory, write, "--config=segmentation_cpu.yaml", "--config=method/adabn.yaml", *TINY_POINTS
    )


@pytest.fixture(scope="session")
def images_checkpoint(tmp_path_factory, private_folders):
    arguments = ["--config=images.yaml", "--config=method/idal.yaml", *TINY_IMAGES, "--model.freeze_backbone=false"]
    return trained(
        tmp_path_factory, write_images, *arguments, "--model.discriminator_width=8", "--model.pyramid_width=8"
    )
