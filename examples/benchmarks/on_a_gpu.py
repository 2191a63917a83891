"""Checks and measures the library on a GPU, in parts of under ten minutes, and adds what it finds to one file.

    python examples/benchmarks/on_a_gpu.py tests recipes speed --output gpu.txt

Run it in a clone. `recipes` reads data/modelnet10, data/kinect and data/bodies.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

HERE = Path(__file__).parent
KINECT = "--data.source data/modelnet10 --data.target data/kinect"
BODIES = [
    f"--data.source data/bodies/{source} --data.target data/bodies/{target}"
    for source, target in (("adobe", "faust"), ("adobe", "mit"), ("mit", "faust"))
]
FIT = ["-m", "uda_lightning", "fit", "--quiet", "--trainer.devices", "1", "--report", "false", "--config"]
SPEED = [str(HERE / "dgcnn_speed.py"), *["--device", "cuda", "--batch_size", "8", "64"]]
PARTS = {
    "tests": [["-m", "pytest", "-m", "cuda", "-n", "8", "-q", "--tb=short", "--disable-warnings"]],
    "recipes": [
        *([*FIT, "points.yaml", *KINECT.split(), f"--seed_everything={seed}"] for seed in range(3)),
        *([*FIT, "segmentation.yaml", *pair.split()] for pair in BODIES),
    ],
    "speed": [SPEED, [*SPEED, "--precision", "bfloat16"], [str(HERE / "pointda_speed.py")]],
}


def run(arguments: list[str]) -> subprocess.CompletedProcess:
    return subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--output", type=Path, default=Path("gpu.txt"))
    options, failures = parser.parse_args(), 0
    if not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    with options.output.open("a", encoding="utf-8") as file:
        for part in options.parts:
            print(f"# {part}: {torch.cuda.get_device_name()}, torch {torch.__version__}", file=file, flush=True)
            with ThreadPoolExecutor(len(PARTS[part]) if part == "recipes" else 1) as runs:  # timings need the GPU alone
                for done in runs.map(run, PARTS[part]):
                    print("$", *done.args[1:], f"\n{done.stdout}", file=file, flush=True)
                    failures += bool(done.returncode)
    print(f"Wrote {options.output}. {failures} commands failed.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
