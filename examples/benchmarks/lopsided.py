"""Writes data/cad2scan_lopsided: the scans again, with half of them chairs and no bathtub, desk or toilet."""

import shutil
from pathlib import Path

import h5py
import numpy as np

scans, lopsided = Path("data/cad2scan/scan"), Path("data/cad2scan_lopsided")
names = (scans / "shape_names.txt").read_text().split()
lopsided.mkdir(exist_ok=True)
shutil.copyfile(scans / "shape_names.txt", lopsided / "shape_names.txt")
for shard in ("train_0.h5", "test_0.h5"):
    with h5py.File(scans / shard) as file:
        points, labels = file["data"][:], file["label"][:].ravel()
    chairs = np.flatnonzero(labels == names.index("chair"))
    others = np.flatnonzero(~np.isin(labels, [names.index(name) for name in ("chair", "bathtub", "desk", "toilet")]))
    rows = np.concatenate([chairs, np.random.default_rng(0).permutation(others)[: len(chairs)]])
    with h5py.File(lopsided / shard, "w") as file:
        file["data"], file["label"] = points[rows], labels[rows]
