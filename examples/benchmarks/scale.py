"""How time and memory grow with the points in a pool, the files in a folder and the size of a scan."""

import os
import tempfile
from functools import partial
from pathlib import Path

import lightning as L
import numpy as np
import torch
import trimesh
from measuring import extra_megabytes, in_fresh_process, seconds
from torch.utils.data import TensorDataset

from uda_lightning import PTSFA, SourceOnly, predict
from uda_lightning.callbacks import IntermediateDomains, Pools, Schedule
from uda_lightning.data import PairedDataModule, PointCloudDataModule

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def stage(num_points: int) -> str:
    """One stage of segmentation with the paper's network, on that many points in both domains together."""
    clouds = TensorDataset(torch.randn(num_points // 4096, 2048, 3), torch.randint(8, (num_points // 4096, 2048)))
    model, times = PTSFA(num_classes=8, backbone_options={"per_point": True}), []
    trainer = L.Trainer(accelerator="cpu", limit_test_batches=1, **QUIET)
    trainer.test(model, datamodule=PairedDataModule(clouds, clouds, batch_size=4), verbose=False)

    def work() -> None:
        pools, schedule = Pools(trainer), Schedule(epochs=100, warmup_epochs=10, epoch=55)
        times.append(seconds(lambda: (pools.source, pools.target)))
        times.append(
            seconds(
                partial(IntermediateDomains().build, model.intermediate_domain, pools.source, pools.target, schedule)
            )
        )

    memory = extra_megabytes(work)
    return f"{num_points:9,} points: pool pass {times[0]:.1f} s, stage construction {times[1]:.2f} s, {memory:.0f} MB"


def start_up(num_files: int, folder: Path) -> str:
    for number in range(num_files):
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        np.save(folder / str(number % 10) / f"{number}.npy", np.random.default_rng(number).normal(size=(2048, 3)))
    times = []

    def work() -> None:
        times.append(seconds(lambda: PointCloudDataModule(str(folder), str(folder)).setup("fit")))

    memory = extra_megabytes(work)
    work()
    return f"{num_files:9,} files: first start {times[0]:.1f} s and {memory:.0f} MB, later starts {times[1]:.2f} s"


def large_scan(folder: Path) -> None:
    points = np.random.default_rng(0).normal(size=(5_000_000, 3))
    trimesh.PointCloud(points).export(folder / "scan.ply")
    np.savetxt(folder / "scan.xyz", points, "%.5f")
    for name, per_point in (("scan.ply", False), ("scan.xyz", False), ("scan.ply", True)):
        model = SourceOnly(num_classes=8, backbone_options={"per_point": per_point})
        model.preprocessing = PointCloudDataModule("source", "target").preprocessing
        predict(model, points[:5000])  # loads the kernels
        time_taken = seconds(partial(predict, model, folder / name))
        print(f"5,000,000 points in {name}, {'segmented' if per_point else 'classified'}: {time_taken:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["UDA_LIGHTNING_CACHE"] = f"{scratch}/cache"
        for num_points in (1 << 18, 1 << 20):
            print(in_fresh_process(stage, num_points))
        for num_files in (500, 5000):
            print(in_fresh_process(start_up, num_files, Path(scratch, str(num_files))))
        large_scan(Path(scratch))
