"""The image recipe beside SourceOnly, on targets whose classes are absent, skewed or unknown. Prints a row for each.

Every domain passes through the frozen backbone once. Seed n also makes draw n of each target.
"""

import argparse
import math
import statistics
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from uda_lightning import adapt, load_recipe
from uda_lightning.data import Domain, Splits

Items = list[tuple[torch.Tensor, str]]
PAIRS = {
    "amazon→webcam": ("office31/amazon", "office31/webcam"),
    "webcam→amazon": ("office31/webcam", "office31/amazon"),
    "photo→art_painting": ("pacs/photo", "pacs/art_painting"),
    "photo→sketch": ("pacs/photo", "pacs/sketch"),
}
KNOWN_CLASSES = 20


def half_one_class(sizes: NDArray) -> NDArray:
    others = sizes[1:] * min(1, sizes[0] / sizes[1:].sum())
    return np.array([sizes[0], *others])


# From the sizes of the classes, in a random order, to how many of each are kept.
TARGETS: dict[str, Callable[[NDArray], NDArray]] = {
    "whole": lambda sizes: sizes,
    "a sixth of the classes": lambda sizes: sizes * (np.arange(len(sizes)) < max(2, round(len(sizes) / 6))),
    "a third of the classes": lambda sizes: sizes * (np.arange(len(sizes)) < math.ceil(len(sizes) / 3)),
    "half one class": half_one_class,
    "a long tail": lambda sizes: sizes * 20 ** -np.linspace(0, 1, len(sizes)),
}


def drawn(items: Items, kept: Callable[[NDArray], NDArray], seed: int) -> Items:
    random, labels = np.random.default_rng(seed), np.array([name for _, name in items])
    classes = [random.permutation(np.flatnonzero(labels == name)) for name in random.permutation(np.unique(labels))]
    counts = np.ceil(kept(np.array([len(rows) for rows in classes]))).astype(int)
    return [items[row] for row in np.sort(np.concatenate([r[:n] for r, n in zip(classes, counts, strict=True)]))]


def features_of(source: Path, target: Path) -> tuple[list[str], list[Items]]:
    """The class names, and the source's training and validation splits and the target, as `fit` would make them."""
    recipe = load_recipe(source, target, "images_cpu.yaml")
    recipe.data.serve(recipe.model.input_needs())
    splits, names = recipe.data.splits(Domain.SOURCE), recipe.data.class_names
    parts = splits.train, splits.val, recipe.data.splits(Domain.TARGET).train
    return names, [[(row.as_subclass(torch.Tensor), names[label]) for row, label in part] for part in parts]


def scores(names: list[str], train: Items, val: Items, target: Items, seed: int, *overlays: str, **data: bool) -> dict:
    source = Splits(*([item for item in split if item[1] in names] for split in (train, val)))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        overrides = {
            "model": {"backbone": torch.nn.Identity(), "backbone_options": None, "feature_dim": len(train[0][0])},
            "data": {"class_names": names, **data},
            "trainer": {"default_root_dir": folder, "check_val_every_n_epoch": 100},
            "seed_everything": seed,
            "report": False,
        }
        return adapt(source, target, ["images_cpu.yaml", *overlays], overrides, quiet=True).scores


def show(*cells: str, runs: list[dict], score: str = "target_accuracy") -> None:
    values = [100 * run[score] for run in runs]
    each = ", ".join(f"{value:.1f}" for value in values)
    print("|", " | ".join([*cells, f"{statistics.mean(values):.1f}", each]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder that holds office31 and pacs")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=PAIRS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    seeds = range(options.seeds)
    for pair in options.pairs:
        names, (train, val, whole) = features_of(*(options.data / folder for folder in PAIRS[pair]))
        for kind, kept in TARGETS.items():
            for method, overlays in (("SourceOnly", ["method/source_only.yaml"]), ("Recipe", [])):
                runs = [scores(names, train, val, drawn(whole, kept, seed), seed, *overlays) for seed in seeds]
                show(pair, kind, method, runs=runs)
        runs = [scores(names, train, val, whole, seed, unknown_classes=True) for seed in seeds]
        show(pair, "whole", "Recipe with unknown_classes", runs=runs)
        if len(names) > KNOWN_CLASSES:
            runs = [scores(names[:KNOWN_CLASSES], train, val, whole, seed, unknown_classes=True) for seed in seeds]
            for score in ("known_accuracy", "unknown_recall", "h_score", "novelty_auroc"):
                show(pair, f"{KNOWN_CLASSES} classes known", score, runs=runs, score=f"target_{score}")


if __name__ == "__main__":
    main()
