"""The methods among the things that a Lightning project already has."""

from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint, Timer
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from tests.support import fit, trainer_for, write_images
from uda_lightning import DANN, SourceOnly
from uda_lightning.callbacks import SelfTraining
from uda_lightning.data import IGNORED, PairedDataModule
from uda_lightning.errors import CheckpointError, DataError, SettingError
from uda_lightning.testing import toy_data, toy_model

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")


def folder(name, classes):
    return ImageFolder(write_images(name, classes, count=1), ToTensor())


@pytest.mark.parametrize(
    ("classes", "labels"),
    [(("chair", "table"), [1, 2]), (("unlabelled",), [IGNORED]), (("Bett", "Stuhl", "Tisch"), [0, 1, 2])],
)
def test_a_target_folder_is_scored_by_the_names_of_its_classes(classes, labels):
    source = Subset(folder("source", ("bed", "chair", "table")), [0, 1, 2])
    (batch,) = PairedDataModule(source, folder("target", classes)).test_dataloader()[-1]
    assert batch.labels.tolist() == labels


def test_a_target_folder_with_a_strange_class_is_refused():
    data = PairedDataModule(folder("source", ("bed", "chair")), folder("target", ("bed", "lamp")))
    with pytest.raises(DataError, match="not among bed, chair: lamp"):
        data.setup("fit")


@pytest.mark.parametrize(
    ("hook", "replacement"),
    [
        ("configure_callbacks", lambda self: [Timer()]),
        ("validation_step", lambda self, batch, index, dataloader_idx=0: None),
    ],
)
def test_a_hook_that_forgets_super_is_named(hook, replacement):
    model = toy_model(type("Mine", (DANN,), {hook: replacement}), discriminator_width=8)
    with pytest.raises(SettingError, match=r"super\(\)"):
        fit(model, toy_data(), epochs=1)


def test_a_logger_gets_the_arguments_and_the_true_learning_rates():
    monitor, model = LearningRateMonitor("epoch"), toy_model(SourceOnly, learning_rate=0.01)
    fit(model, toy_data(), epochs=2, logger=CSVLogger("logs"), callbacks=[monitor, SelfTraining(2, 1)])
    assert yaml.safe_load(next(Path("logs").rglob("hparams.yaml")).read_text())["learning_rate"] == 0.01
    assert monitor.lrs["lr-Adam/pg1"] == pytest.approx([0.01, 0.005, 0.005, 0.0025])


def test_stopping_early_says_that_self_training_never_ran():
    callbacks = [EarlyStopping("val/information", min_delta=9, patience=1), SelfTraining(1, 1)]
    with pytest.warns(UserWarning, match="stopped before self-training"):
        fit(toy_model(SourceOnly), toy_data(), epochs=5, callbacks=callbacks)


@pytest.mark.parametrize(("monitor", "is_oracle"), [("val/target_accuracy", True), ("val/information", False)])
def test_a_checkpoint_chosen_by_target_labels_is_marked_for_good(monitor, is_oracle):
    saver = ModelCheckpoint("kept", monitor=monitor)
    model = toy_model(SourceOnly)
    fit(model, toy_data(), epochs=1, callbacks=[saver], enable_checkpointing=True)
    fit(model, toy_data(), epochs=1).save_checkpoint("second_fit.ckpt")
    fit(SourceOnly.load_from_checkpoint(saver.best_model_path), toy_data(), epochs=1).save_checkpoint("later.ckpt")
    for path in (saver.best_model_path, "second_fit.ckpt", "later.ckpt"):
        assert torch.load(path)["uda_lightning"]["oracle"] is is_oracle


def test_plain_loaders_predict_but_do_not_score():
    model, inputs = toy_model(SourceOnly).eval(), torch.randn(4, 32, 3)
    for dataset in (inputs, TensorDataset(inputs, torch.zeros(4))):
        (batch,) = trainer_for().predict(model, DataLoader(dataset, batch_size=4))
        torch.testing.assert_close(batch["logits"], model(inputs))
        with pytest.raises(SettingError, match="needs a PairedDataModule"):
            trainer_for().test(model, DataLoader(dataset, batch_size=4), verbose=False)


def test_lightnings_own_loader_asks_for_the_users_backbone():
    model = toy_model(SourceOnly, backbone=nn.Sequential(nn.Flatten(), nn.Linear(96, 4)), feature_dim=4)
    fit(model, toy_data(), epochs=1).save_checkpoint("own.ckpt")
    with pytest.raises(CheckpointError, match="your own backbone"):
        SourceOnly.load_from_checkpoint("own.ckpt")
