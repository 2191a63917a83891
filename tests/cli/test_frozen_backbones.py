import shutil
from pathlib import Path

import lightning as L
import pytest
import torch

from tests.support import (
    TINY_IMAGES,
    TINY_TRAINER,
    assert_identical,
    fit_run,
    results_of,
    run,
    weights_of,
    write_images,
)
from uda_lightning import ClassMatching, load, predict
from uda_lightning.errors import CheckpointError
from uda_lightning.testing import differences

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")
RECIPE = ["--config=images_cpu.yaml", "--data.source=source", "--data.target=target"]


@pytest.fixture(autouse=True)
def domains(isolated):
    write_images("source"), write_images("target", seed=1)


class Crash(L.Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 2 and Path("crash").exists():
            raise KeyboardInterrupt


def test_frozen_weights_are_written_once_and_join_the_final_checkpoint():
    arguments = [*RECIPE, *TINY_IMAGES, f"--trainer.callbacks+={__name__}.Crash"]
    whole = fit_run(*arguments, root="whole")
    assert [path.name for path in (whole / "checkpoints").iterdir()] == ["last.ckpt"]
    assert len(predict(shutil.copy(whole / "checkpoints" / "last.ckpt", "alone.ckpt"), "target")) == 12

    Path("crash").touch()
    with pytest.raises((AssertionError, SystemExit)):  # the exit status is not 0
        fit_run(*arguments)
    Path("crash").unlink()
    (last,) = Path("runs").glob("*/checkpoints/last.ckpt")
    assert not any(".backbone." in name for name in torch.load(last, weights_only=True)["state_dict"])
    assert not differences(load(last).backbone, load("alone.ckpt").backbone)
    assert not differences(ClassMatching.load_from_checkpoint(last), load(last))
    with pytest.raises(CheckpointError, match=r"has not finished, and needs that run's frozen_weights\.pt"):
        load(shutil.copy(last, "moved.ckpt"))

    run("fit", f"--config={last.parent.parent / 'config.yaml'}", f"--ckpt_path={last}")
    assert_identical(weights_of(last.parent.parent), weights_of(whole))
    assert [path.name for path in last.parent.iterdir()] == ["last.ckpt"]


def test_a_vision_transformer_takes_the_image_size_of_the_data():
    arguments = ["--model.backbone=test_vit", "--model.backbone_options.pretrained=false", "--data.image_size=48"]
    folder = fit_run(*RECIPE, *TINY_TRAINER, *arguments)
    model = load(folder / "checkpoints" / "last.ckpt")
    assert model.backbone.model.patch_embed.img_size == (48, 48) and len(predict(model, "target")) == 12
    assert sum(results_of(folder)["target_class_shares"].values()) == pytest.approx(1, abs=1e-3)
