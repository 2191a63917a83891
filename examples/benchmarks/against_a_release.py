"""Times the image and point recipes beside an earlier release's, with the files of both already in the cache.

    git worktree add ../0.3.0 1fcc1ec && python examples/benchmarks/against_a_release.py ../0.3.0

It reads data/office31, data/modelnet10 and data/kinect. Today's point recipe is cut to a tenth of its length.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TASKS = {
    "images": "--config images_cpu.yaml --data.source data/office31/amazon --data.target data/office31/webcam",
    "points": "--config points_cpu.yaml --data.source data/modelnet10 --data.target data/kinect",
}
SHORTER = {"images": "", "points": "--trainer.max_epochs 5 --self_training.rounds 1"}
ONE_STEP = "--trainer.max_epochs 3 --data.steps_per_epoch 1 --self_training.rounds 0 --report false"


def fit(release: Path, arguments: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "uda_lightning",
            "fit",
            *arguments.split(),
            "--trainer.default_root_dir",
            folder,
        ]
        # With a safe path, the package in the current folder cannot stand in for the release's.
        environment = os.environ | {"PYTHONPATH": str(release), "PYTHONSAFEPATH": "1"}
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        whole, results = time.perf_counter() - start, json.loads(next(Path(folder).glob("*/results.json")).read_text())
    return (
        f"{whole:.1f} s, of which training {results['training_seconds']} s; accuracy {results['target_accuracy']:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a folder that holds its uda_lightning")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    for task in options.tasks:
        for name, release, changes in (
            ("then", options.release, ""),
            ("now", Path(__file__).parents[2], SHORTER[task]),
        ):
            fit(release, f"{TASKS[task]} {ONE_STEP}")  # fills the cache
            print(f"{task}, {name}: {fit(release, f'{TASKS[task]} {changes}')}", flush=True)


if __name__ == "__main__":
    main()
