"""The commands on a GPU, with the bundled recipes' own networks."""

import csv
import shutil
from pathlib import Path

import lightning as L
import numpy as np
import onnxruntime
import pytest
import torch

from tests.support import (
    fill_in,
    fit_run,
    results_of,
    run,
    street,
    weights_of,
    write_bodies,
    write_clouds,
    write_images,
)
from uda_lightning import load

pytestmark = pytest.mark.cuda
RANDOM_WEIGHTS = "--model.backbone_options.pretrained=false"
FINE_TUNING = ["--config=method/idal.yaml", "--model.backbone=resnet18", "--model.freeze_backbone=false"]


def write_scenes(folder, seed=0):
    points, labels, _ = street(seed)
    Path(folder).mkdir()
    np.savez(Path(folder, "a.npz"), points=points, label=labels)


RECIPES = {
    "points": (write_clouds, ["--config=points.yaml"]),
    "segmentation": (write_bodies, ["--config=segmentation.yaml"]),
    "scenes": (write_scenes, ["--config=scenes.yaml", "--data.num_points=256"]),
    "images": (write_images, ["--config=images.yaml", RANDOM_WEIGHTS]),
    "fine-tuning": (write_images, ["--config=images.yaml", *FINE_TUNING, RANDOM_WEIGHTS]),
}
SHORT = ["--trainer.max_epochs=3", "--data.steps_per_epoch=8", "--self_training.rounds=1", "--trainer.devices=1"]
SHORT += ["--self_training.epochs_per_round=1", "--data.source=source", "--data.target=target"]


def confidences(table):
    with Path(table).open(newline="") as file:
        return [float(row["confidence"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains_resumes_predicts_and_exports(recipe, precision):
    write, arguments = RECIPES[recipe]
    write("source"), write("target", seed=1)
    folder = fit_run(*arguments, *SHORT, f"--trainer.precision={precision}")
    checkpoint = folder / "checkpoints" / "last.ckpt"
    run("fit", "--ckpt_path", checkpoint, "--self_training.rounds=2")
    assert torch.load(checkpoint, weights_only=True)["epoch"] == 4 and (folder / "report.html").exists()

    for device in ("cuda", "cpu"):
        run("predict", "--ckpt_path", checkpoint, "--input=target", f"--output={device}.csv", f"--device={device}")
    np.testing.assert_allclose(confidences("cuda.csv"), confidences("cpu.csv"), atol=0.01)
    if precision == "32-true":
        run("test", "--ckpt_path", checkpoint)
        run("export", "--ckpt_path", checkpoint, "--output=model.onnx")
        session = onnxruntime.InferenceSession("model.onnx")
        inputs = torch.rand(2, *session.get_inputs()[0].shape[1:])
        exported = session.run(["probabilities"], {"inputs": inputs.numpy()})[0]
        with torch.no_grad():
            assert np.abs(load(checkpoint).cuda()(inputs.cuda()).softmax(-1).cpu().numpy() - exported).mean() < 1e-3


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_the_demo_learns(precision):
    results = results_of(fit_run("--config=demo.yaml", "--trainer.devices=1", f"--trainer.precision={precision}"))
    assert results["source_accuracy"] > 0.8


@pytest.mark.parametrize("recipe", ["points", "images"])
def test_what_follows_a_first_run(recipe):
    write, arguments = RECIPES[recipe]
    write("source"), write("target", seed=1), write("later", seed=2)
    first = fit_run(*arguments, *SHORT, "--data.unknown_classes=true") / "checkpoints" / "last.ckpt"
    run("suggest", "--ckpt_path", first, "--input=target", "--count=4", "--output=some.csv")
    fill_in("some.csv")
    labelled = fit_run("--start_from", first, "--data.target_labels=some.csv")
    assert results_of(labelled)["target_labels_used"] == 4
    shutil.rmtree("source")
    second = fit_run("--start_from", first, "--data.target=later") / "checkpoints" / "last.ckpt"
    run("compare", first, second, "--input=later")


class KeepsSecondEpoch(L.Callback):
    def on_train_epoch_start(self, trainer, _):
        if trainer.current_epoch == 2 and not Path("second.ckpt").exists():
            shutil.copy(Path(trainer.default_root_dir, "checkpoints", "last.ckpt"), "second.ckpt")


@pytest.mark.parametrize("recipe", ["points", "segmentation"])
def test_a_deterministic_run_resumes_exactly(recipe):
    write, arguments = RECIPES[recipe]
    write("source"), write("target", seed=1)
    keeps = f"--trainer.callbacks+={__name__}.KeepsSecondEpoch"
    try:
        whole = fit_run(*arguments, *SHORT, "--trainer.deterministic=true", keeps)
        resumed = fit_run("--ckpt_path=second.ckpt", "--config", whole / "config.yaml")
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(weights_of(resumed), weights_of(whole), rtol=0, atol=0)
