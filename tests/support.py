"""Helpers that several test modules share."""

import csv
import inspect
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import lightning as L
import numpy as np
import pytest
import torch
from PIL import Image

from uda_lightning.cli import main

REPOSITORY = Path(__file__).parent.parent
REAL_DATA = REPOSITORY.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.exists(), reason="needs the public data sets")
CLASSES = ("bed", "chair", "table")

TINY_TRAINER = [
    "--trainer.accelerator=cpu",
    "--report=false",
    "--data.batch_size=4",
]
TINY_TRAINER += ["--trainer.max_epochs=3", "--data.steps_per_epoch=2", "--trainer.num_sanity_val_steps=0"]
TINY_POINTS = [*TINY_TRAINER, "--data.num_points=32", "--model.backbone_options.widths=[8,8]"]
TINY_POINTS += ["--model.backbone_options.pooled_width=16", "--model.backbone_options.head_widths=[8]"]
TINY_SCENES = [*TINY_TRAINER, "--data.num_points=256", "--model.backbone_options.widths=[8]"]
TINY_IMAGES = [
    *TINY_TRAINER,
    "--model.backbone=test_resnet",
    "--model.backbone_options.pretrained=false",
    "--data.image_size=32",
]


def small(method):
    """Arguments that make a method quick on toy data, and let every one of its terms act there."""
    options = {"discriminator_width": 16, "num_nodes": 8, "pyramid_width": 8, "voters": 1, "unsure_deviations": 0.5}
    accepted = {name for kind in method.__mro__ for name in inspect.signature(kind.__init__).parameters}
    return {name: value for name, value in options.items() if name in accepted}


def trainer_for(epochs=4, **options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
    }
    return L.Trainer(**{"max_epochs": epochs, "accelerator": "cpu", "num_sanity_val_steps": 0, **quiet, **options})


def fit(model, data, epochs=4, resume=None, **options):
    trainer = trainer_for(epochs, **options)
    trainer.fit(model, datamodule=data, ckpt_path=resume)
    return trainer


def blob(label, random, size=48):
    """A cloud stretched along the axis of its class."""
    return random.uniform(-1, 1, (size, 3)) * (0.25 + np.eye(3)[label % 3])


def write_clouds(root, classes=CLASSES, splits=("",), count=4, suffix=".npy", seed=0, flat=False, split_first=False):
    random = np.random.default_rng(seed)
    for label, name in enumerate(classes):
        for split in splits:
            folder = Path(root, *([split] if flat else [split, name] if split_first else [name, split]))
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                (np.save if suffix == ".npy" else np.savetxt)(folder / f"{label}_{number}{suffix}", blob(label, random))
    return Path(root)


def write_shards(root, num_classes=3, names=None, splits=("train", "test"), count=4, seed=1):
    Path(root).mkdir(parents=True, exist_ok=True)
    random, labels = np.random.default_rng(seed), np.tile(np.arange(num_classes), count)
    for split in splits:
        with h5py.File(Path(root, f"{split}_0.h5"), "w") as file:
            file["data"], file["label"] = np.array([blob(label, random) for label in labels], np.float32), labels
    if names:
        Path(root, "shape_names.txt").write_text("\n".join(names))
    return Path(root)


def write_bodies(root, ids=(1, 2, 3), splits=("train", "val", "test"), labelled=True, seed=0):
    random = np.random.default_rng(seed)
    for split in splits:
        Path(root, split).mkdir(parents=True, exist_ok=True)
        for number in range(4):
            points = blob(2, random, 64)
            labels = np.array(ids)[np.digitize(points[:, 2], np.linspace(-1.25, 1.25, len(ids) + 1)[1:-1])]
            np.save(Path(root, split, f"{number}.npy"), np.column_stack([points, labels]) if labelled else points)
    return Path(root)


def write_images(root, classes=CLASSES, count=4, seed=0, flat=False):
    random = np.random.default_rng(seed)
    for label, name in enumerate(classes):
        folder = Path(root) if flat else Path(root, name)
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.integers(0, 120, (40, 48, 3)) + 120 * np.eye(3)[label % 3]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{label}_{number}.jpg")
    return Path(root)


def run(*arguments, status=0):
    assert main([str(argument) for argument in arguments]) == status


def fit_run(*arguments, root="runs", command="fit"):
    """Run the command line in this process, and return the new run's folder."""
    before = set(Path(root).glob("*"))
    run(command, *arguments, f"--trainer.default_root_dir={root}")
    (folder,) = set(Path(root).glob("*")) - before
    return folder


def fill_in(table, class_of=lambda path: Path(path).parent.name):
    """Label every row of a table that `suggest` or `compare` wrote."""
    with Path(table).open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows and not any(row["class"] for row in rows)
    lines = [f"{row['path']},{row['index']},{class_of(row['path'])}" for row in rows]
    Path(table).write_text("\n".join(["path,index,class", *lines]))
    return [row["path"] for row in rows]


def results_of(folder):
    return json.loads(Path(folder, "results.json").read_text())


def weights_of(folder):
    return torch.load(Path(folder, "checkpoints", "last.ckpt"), weights_only=True)["state_dict"]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def python(*arguments, check=True, seconds=400, **options):
    """A run that hangs fails the test, and is killed with every process that it started."""
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), **options.pop("env", {})}
    command, streams = [sys.executable, *map(str, arguments)], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, start_new_session=True, **streams, **options) as process:
        try:
            outputs = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            pytest.fail(f"Still running after {seconds} s: {process.communicate()}")
    done = subprocess.CompletedProcess(
        command, process.returncode, *(text.decode(errors="replace") for text in outputs)
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


STREET_CLASSES = "{ground: [2, 9], wall: 6, tall tree: 5}"


def street(seed=0, size=3000):
    """Ground, a wall and a tree, with the ids 2 or 9, 6 and 5, and a few points of id 1. Each has its own colour."""
    random = np.random.default_rng(seed)
    labels = random.choice([2, 9, 6, 5, 1], size, p=[0.3, 0.25, 0.25, 0.18, 0.02])
    points = random.uniform(0, 1, (size, 3)) * (20, 10, 0.02)
    wall, tree = labels == 6, labels == 5
    points[wall, 1], points[wall, 2] = 10, random.uniform(0.3, 4, wall.sum())
    points[tree] = random.normal((8, 4, 3), 0.8, (tree.sum(), 3))
    return points, labels, (labels[:, None] * (20, 9, 4) + random.integers(0, 20, (size, 3))).astype(np.uint16)


def write_street(path, seed=0, size=3000, point_format=7, new_ids=None):
    """As a survey would save it: in map coordinates, with a coordinate system, times and a field of its own."""
    import laspy

    points, labels, colours = street(seed, size)
    header = laspy.LasHeader(version="1.4" if point_format > 5 else "1.2", point_format=point_format)
    header.offsets, header.scales = np.array([5e5, 5.4e6, 0]), np.full(3, 0.001)
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["ETRS89 / UTM zone 32N"]'))
    header.add_extra_dim(laspy.ExtraBytesParams("echo_width", np.float32))
    las = laspy.LasData(header)
    las.x, las.y, las.z = (points + np.array([5e5, 5.4e6, 300])).T
    las.classification = [(new_ids or {}).get(label, label) for label in labels]
    las.red, las.green, las.blue = 256 * colours.T
    las.intensity, las.gps_time, las.echo_width = colours[:, 0], np.arange(size) / 7, np.arange(size)
    las.key_point = np.arange(size) % 2
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return Path(path)
