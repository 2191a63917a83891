"""A whole run from Python."""

import os
from pathlib import Path

import lightning as L
import numpy as np
import pandas
import pytest
import torch
from lightning.pytorch.callbacks import Timer
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from tests.support import (
    CLASSES,
    TINY_IMAGES,
    TINY_POINTS,
    assert_identical,
    blob,
    fit_run,
    results_of,
    run,
    weights_of,
    write_clouds,
    write_images,
)
from uda_lightning import adapt, load_recipe, predict
from uda_lightning.data import Splits
from uda_lightning.errors import SettingError
from uda_lightning.networks import TimmBackbone

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")


def as_overrides(flags):
    return dict(flag.removeprefix("--").split("=") for flag in flags)


POINTS = as_overrides([*TINY_POINTS, "--self_training.rounds=2"])
IMAGES = as_overrides([*TINY_IMAGES, "--self_training.rounds=1"])


def clouds(seed, count=24):
    random = np.random.default_rng(seed)
    return [(100 * blob(place, random, 40 + place) + 500, place % 3) for place in range(count)]


def test_adapt_the_command_and_ones_own_trainer_give_the_same_weights(capsys):
    write_clouds("cad"), write_clouds("scans", seed=1)
    overrides = {**POINTS, "seed_everything": 3, "model": {"learning_rate": 0.01}, "report": True}
    flags = [
        *TINY_POINTS,
        "--self_training.rounds=2",
        "--seed_everything=3",
        "--model.learning_rate=0.01",
        "--report=true",
    ]
    folder = fit_run("--config=points_cpu.yaml", "--data.source=cad", "--data.target=scans", *flags)
    capsys.readouterr()
    generator, environment = torch.get_rng_state(), dict(os.environ)
    result = adapt(Path("cad"), ["scans"], config="points_cpu.yaml", overrides=overrides, quiet=True)
    assert tuple(capsys.readouterr()) == ("", "") and torch.equal(torch.get_rng_state(), generator)
    assert os.environ.get("PL_GLOBAL_SEED") == environment.get("PL_GLOBAL_SEED")
    assert_identical(result.model.state_dict(), weights_of(folder))
    assert result.scores == results_of(result.folder) and not result.model.training
    assert {path.name for path in result.folder.iterdir()} == {path.name for path in folder.iterdir()}

    recipe = load_recipe("cad", "scans", "points_cpu.yaml", overrides)
    L.Trainer(callbacks=recipe.callbacks, **recipe.trainer_options).fit(recipe.model, datamodule=recipe.data)
    assert_identical(recipe.model.state_dict(), weights_of(folder))

    result.predictions.to_csv("out.csv")
    assert Path("out.csv").read_bytes() == (folder / "predictions.csv").read_bytes()
    with pytest.raises(SettingError, match="overwrite=True"):
        result.predictions.to_csv("out.csv")
    again = predict(result.model, "scans")
    pandas.testing.assert_frame_equal(*(rows.to_dataframe(True) for rows in (result.predictions, again)), atol=1e-4)
    assert list(again.to_dataframe(True))[3:] == ["confidence", "novelty", *(f"probability_{name}" for name in CLASSES)]
    np.testing.assert_allclose(result.predictions[0].features, again[0].features, atol=1e-4)


def test_raw_clouds_in_datasets_are_prepared_as_files_are():
    overrides = {**POINTS, "data.steps_per_epoch": 20, "data.rotate": False, "model.rotation_votes": 1, "report": True}
    target = clouds(1)
    result = adapt(Splits(clouds(0), val=clouds(2)), target, "points_cpu.yaml", overrides)
    assert result.scores["target_accuracy"] > 0.9 and result.scores["source_samples_scored"] == 24
    again = predict(result.folder / "checkpoints" / "last.ckpt", [points for points, _ in target])
    assert [(row.index, row.class_name) for row in result.predictions] == [(row.index, row.class_name) for row in again]

    resumed = {**overrides, "ckpt_path": result.folder / "checkpoints" / "last.ckpt", "self_training.rounds": 3}
    assert adapt(Splits(clouds(0), val=clouds(2)), target, "points_cpu.yaml", resumed).scores["epoch"] == 5


def test_a_segmented_dataset_gets_a_label_for_every_point():
    source = [(points, (points[:, 2] > 500).astype(int)) for points, _ in clouds(0)]
    overrides = {**POINTS, "data.steps_per_epoch": 20, "data.class_names": ["low", "high"], "model.learning_rate": 0.02}
    result = adapt(source, [points for points, _ in source], "segmentation_cpu.yaml", overrides)
    assert np.mean([(row.point_labels == source[row.index][1]).mean() for row in result.predictions]) > 0.8


@pytest.mark.parametrize("transform", [None, ToTensor()])
def test_image_folders_keep_their_names_and_pass_a_frozen_backbone_once(transform, monkeypatch):
    forward, seen = TimmBackbone.forward, []
    monkeypatch.setattr(TimmBackbone, "forward", lambda self, images: seen.append(len(images)) or forward(self, images))
    source, target = (ImageFolder(write_images(name, count=8), transform) for name in ("photos", "webcam"))
    result = adapt(source, target, "images_cpu.yaml", IMAGES)
    assert sum(seen) == 48 and result.model.class_names == list(CLASSES) and len(result.predictions) == 24
    assert (result.model.preprocessing is None) == (transform is not None)


def test_objects_may_stand_in_for_flags_and_the_config_says_so(capsys):
    write_clouds("cad"), write_clouds("scans", seed=1)
    backbone, timer = nn.Sequential(nn.Flatten(), nn.Linear(96, 4)), Timer()
    overrides = {**POINTS, "model.backbone": backbone, "model.feature_dim": 4, "trainer.callbacks": [timer]}
    result = adapt("cad", "scans", ["points_cpu.yaml", "method/dann.yaml"], overrides)
    assert result.model.backbone is backbone and timer.time_elapsed("train") > 0
    run("fit", "--config", result.folder / "config.yaml", status=2)
    assert "from Python" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("cad", clouds(0), "points_cpu.yaml"), "both as Datasets"),
        ((clouds(0), clouds(0), "demo.yaml"), "DemoShapes|source"),
        (("cad", "scans"), "Give a recipe"),
        (("cad", "scans", "points_cpu.yaml", {"trainer.epochs": 3}), "trainer.epochs"),
        (("cad", "scans", "points_cpu.yaml", {"model.backbon": nn.Identity()}), "no setting called model.backbon"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(SettingError, match=cause):
        adapt(*arguments)
