"""Times `predict` on LAZ files of growing size, and counts the labels that change when the tile grid is turned.

    python examples/benchmarks/large_scene.py last.ckpt data/streets/nuscenes/test

The files are copies of these sweeps side by side, in map coordinates. Peak memory needs Linux.
"""

import argparse
import os
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import laspy
import numpy as np
import torch

from uda_lightning import load
from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.points.readers import POINT_SUFFIXES, read_cloud
from uda_lightning.data.scenes.tiles import stitch
from uda_lightning.inference.prediction import preparation_of


def write_survey(path: Path, sweeps: list[Cloud], count: int) -> None:
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.offsets, header.scales = np.array([5e5, 5.4e6, 0]), np.full(3, 0.001)
    with laspy.open(path, "w", header=header) as file:
        for number, sweep in enumerate(cycle(sweeps)):
            if not (size := min(len(sweep.points), count - file.header.point_count)):
                break
            records = laspy.ScaleAwarePointRecord.zeros(size, header=header)
            place = header.offsets + 150 * np.array([number % 20, number // 20, 2])
            records.x, records.y, records.z = (sweep.points[:size] + place).T
            records.intensity = sweep.attributes["intensity"][:size, 0]
            file.write_points(records)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("sweeps", type=Path)
    parser.add_argument("--millions", type=float, nargs="*", default=[1, 10])
    options = parser.parse_args()
    model, changed = load(options.checkpoint), []
    preparation = preparation_of(model)
    sweeps = [read_cloud(path) for path in sorted(options.sweeps.rglob("*")) if path.suffix in POINT_SUFFIXES]
    for sweep in sweeps:
        scenes = (preparation(sweep, heading) for heading in (0.0, 0.6))
        first, second = (stitch(scene, preparation.num_points, model).classes[voxels] for scene, voxels in scenes)
        changed.append(first != second)
    print(f"Turning the tile grid changes {np.concatenate(changed).mean():.2%} of the labels.", flush=True)

    for millions in options.millions:
        with tempfile.TemporaryDirectory() as folder:
            write_survey(Path(folder, "in.laz"), sweeps, int(millions * 1e6))
            words = ["predict", "--ckpt_path", options.checkpoint, "--input", f"{folder}/in.laz"]
            words = [sys.executable, "-m", "uda_lightning", *words, "--output", f"{folder}/out.laz"]
            start = time.perf_counter()
            _, status, usage = os.wait4(os.posix_spawn(sys.executable, words, os.environ), 0)
            assert status == 0
            print(f"{millions:g} million points: {time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    main()
