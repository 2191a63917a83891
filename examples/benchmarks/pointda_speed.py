"""Times a tenth of `fit --config pointda_m2s.yaml` on random clouds of PointDA-10's sizes, and scales it to the whole.

The tenth has one epoch of warm-up and two stages, where the whole has ten and eighteen.
"""

import argparse
import tempfile
import time
from pathlib import Path

import lightning as L
import numpy as np

from uda_lightning import adapt

COUNTS = {"modelnet": (4183, 856), "shapenet": (17_378, 2492)}
CLASSES = ("bathtub", "bed", "bookshelf", "cabinet", "chair", "lamp", "monitor", "plant", "sofa", "table")


def write_clouds(root: Path) -> None:
    random = np.random.default_rng(0)
    shapes = random.uniform(0.2, 1, (len(CLASSES), 3)).astype(np.float32)
    for domain, counts in COUNTS.items():
        for split, count in zip(("train", "test"), counts, strict=True):
            for number in range(count):
                folder = root / "PointDA_data" / domain / CLASSES[number % 10] / split
                folder.mkdir(parents=True, exist_ok=True)
                np.save(folder / f"{number}.npy", random.random((2048, 3), np.float32) * shapes[number % 10])


class EpochTimes(L.Callback):
    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_train_start(self, *_: object) -> None:
        self.marks.append(time.perf_counter())

    on_train_epoch_end = on_train_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="32-true")
    options, times = parser.parse_args(), EpochTimes()
    with tempfile.TemporaryDirectory() as folder:
        write_clouds(Path(folder))
        trainer = {"max_epochs": 10, "precision": options.precision, "default_root_dir": folder, "callbacks": [times]}
        start = time.perf_counter()
        adapt(config="pointda_m2s.yaml", overrides={"data.root": folder, "model.warmup_epochs": 1, "trainer": trainer})
        whole = time.perf_counter() - start
    first, *later = epochs = np.diff(times.marks)
    once = whole - epochs.sum()
    print(f"Epochs: {epochs.round(1)} s. Reading the files, the test, the predictions and the report: {once:.0f} s.")
    print(f"100 epochs would take {(once + first + 99 * np.mean(later)) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
