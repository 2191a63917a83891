"""What users wait for, each beside the least that it could take.

Run it on an idle machine, whole or by its parts' names.
It reads data/modelnet10, data/kinect and data/office31, and uses a cache of its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from measuring import in_turn, seconds
from PIL import Image

from uda_lightning import ClassMatching, load_recipe, ops, predict
from uda_lightning.callbacks.source_scanning import sensor_for
from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.data import ImageDataModule, PointCloudDataModule, read_image, read_points
from uda_lightning.estimation.graph import neighbour_graph
from uda_lightning.ops.dispatch import has_bfloat16

DINO = "vit_small_patch14_dinov2.lvd142m"


def compare(title: str, works: dict[str, Callable[[], object]], repeats: int = 3) -> None:
    """The first of the works, as a multiple of all the others together."""
    times = in_turn(works, repeats)
    first, *others = times.values()
    print(f"{title}: {first / sum(others):.3g} x ({', '.join(f'{n} {t:.3g} s' for n, t in times.items())})", flush=True)


@torch.no_grad()
def in_batches(network: Callable, inputs: torch.Tensor, size: int) -> None:
    for batch in inputs.split(size):
        network(batch)


def prediction(scratch: Path) -> None:
    files = sorted(Path("data/modelnet10").rglob("*.pcd"))[::8]
    for config, some in (("points_cpu.yaml", files), ("points.yaml", files[::2])):
        recipe = load_recipe("data/kinect", "data/kinect", config)
        model, model.preprocessing = recipe.model.eval(), recipe.data.preprocessing
        inputs = torch.randn(len(some), model.preprocessing["num_points"], 3)
        works = {"predict": partial(predict, model, some), "network": partial(in_batches, model, inputs, 32)}
        compare(f"predict, {len(some)} clouds, {config}", works | {"reading": partial(read_each, read_points, some)})


def read_each(read: Callable, files: list[Path]) -> None:
    for file in files:
        read(file)


def photos(scratch: Path) -> None:
    small = sorted(Path("data/office31/amazon").rglob("*.jpg"))[::22]
    for number, file in enumerate(small):
        grain = np.random.default_rng(number).integers(-6, 7, (3000, 4000, 1))
        pixels = (np.asarray(read_image(file).resize((4000, 3000))) + grain).clip(0, 255).astype(np.uint8)
        for name in ("small", "large"):
            (scratch / name / "a").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(scratch / "large" / "a" / f"{number}.jpg", quality=92)
        shutil.copy(file, scratch / "small" / "a" / f"{number}.jpg")
    model = ClassMatching(num_classes=2, backbone=DINO, backbone_options={"image_size": 224}, freeze_backbone=True)
    plain, inputs = timm.create_model(DINO, img_size=224).eval(), torch.randn(len(small), 3, 224, 224)
    caches = (scratch / f"cache{number}" for number in count())

    def features(name: str) -> dict:
        os.environ["UDA_LIGHTNING_CACHE"] = str(next(caches))
        data = ImageDataModule([], str(scratch / name), target_labelled=False, class_names=["a", "b"])
        data.serve(model.input_needs())
        data.splits(data.domains[0])
        return data.preprocessing

    model.preprocessing, timms = features("small"), partial(in_batches, plain, inputs, 8)
    title = f"Features of {len(small)} images, {'with' if has_bfloat16() else 'without'} bfloat16"
    compare(title, {"ours, from files": partial(features, "small"), "timm's forward pass": timms}, 2)
    compare("12 megapixels", {name: partial(features, name) for name in ("large", "small")}, 1)
    works = {"predict": partial(predict, model, small), "network": partial(in_batches, model, inputs, 8)}
    compare(f"predict, {len(small)} images", works | {"reading": partial(read_each, read_image, small)}, 1)


def new_files(scratch: Path) -> None:
    folder = Path(shutil.copytree("data/modelnet10", scratch / "models"))
    files = sorted(folder.rglob("*.pcd"))

    def start() -> None:
        PointCloudDataModule([], str(folder), class_names=sorted(one.name for one in folder.iterdir())).setup("test")

    first, again = seconds(start), seconds(start)
    for file in files[::100]:
        shutil.copy(file, file.with_stem(f"{file.stem}_new"))
    added = seconds(start)
    print(f"1% new files: {added / first:.1%} of {first:.1f} s; {again / first:.1%} is a start with none", flush=True)


def sensor(scratch: Path) -> None:
    recipe = load_recipe("data/kinect", "data/kinect", "points_cpu.yaml")
    model, data = recipe.model, recipe.data
    data.serve(model.input_needs())
    batch, optimizer = next(iter(data.train_dataloader())), model.configure_optimizers()
    scan = partial(sensor_for(data, 1.0, fitted=False), batch.source.inputs, batch.source.labels)

    def step() -> None:
        model.zero_grad()
        model.losses(batch._replace(source=batch.source._replace(inputs=scan()[0])))["source"].backward()
        optimizer.step()

    compare("The virtual sensor's share of a step", {"sensor": scan, "step": step}, 30)


def start_up(scratch: Path) -> None:
    run = partial(subprocess.run, capture_output=True)
    lightning = partial(run, [sys.executable, "-c", "import lightning"])
    for words in (["--help"], ["fit", "--help"], ["fti"]):
        ours = partial(run, [sys.executable, "-m", "uda_lightning", *words])
        compare(" ".join(words), {"ours": ours, "import lightning": lightning}, 1)


def neighbours(scratch: Path) -> None:
    rows = F.normalize(torch.randn(100_000, 768), dim=1)
    neighbour_graph(rows[:100])
    whole = seconds(partial(neighbour_graph, rows))
    block = in_turn({"block": partial(ops.linear, rows[:2048], rows[2048:4096])}, 20)["block"]
    products = block * (len(rows) / 2048) ** 2 / 2  # the matrix is symmetric
    print(f"Neighbours among 100,000: {whole / products:.2f} x ({whole:.0f} s)", flush=True)


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    for part in (start_up, prediction, photos, new_files, sensor, neighbours):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["UDA_LIGHTNING_CACHE"] = f"{folder}/cache"
                part(Path(folder))
