"""Writes data/kinect_150: a draw of 150 of Kinect's training objects that lacks three classes, also drawn at random."""

import shutil
from pathlib import Path

import h5py
import numpy as np

KINECT, DRAW = Path("data/kinect"), Path("data/kinect_150")

if __name__ == "__main__":
    random = np.random.default_rng(0)
    with h5py.File(KINECT / "train_0.h5") as file:
        clouds, labels = file["data"][:], file["label"][:].ravel()
    absent = random.choice(10, 3, replace=False)
    rows = random.choice(np.flatnonzero(~np.isin(labels, absent)), 150, replace=False)
    DRAW.mkdir()
    shutil.copyfile(KINECT / "shape_names.txt", DRAW / "shape_names.txt")
    with h5py.File(DRAW / "train_0.h5", "w") as file:
        file["data"], file["label"] = clouds[rows], labels[rows]
    print("Samples of each class:", np.bincount(labels[rows], minlength=10))
