"""The methods among the things that a Lightning project already has."""

import copy
import random
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint, Timer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from tests.support import fit, small, trainer_for, write_images
from uda_lightning import DANN, PTSFA, SourceOnly, load
from uda_lightning.callbacks import SelfTraining
from uda_lightning.data import IGNORED, PairedDataModule
from uda_lightning.errors import CheckpointError, DataError, SettingError
from uda_lightning.testing import differences, toy_data, toy_model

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


def test_joined_data_sets_are_matched_by_name():
    source = ConcatDataset([folder("a", ("bed", "chair")), folder("b", ("chair", "table"))])
    target = Subset(ConcatDataset([folder("c", ("table",)), folder("d", ("bed", "table"))]), [0, 1, 2])
    data = PairedDataModule(source, target)
    assert data.class_names == ["bed", "chair", "table"]
    assert next(iter(data.pool_dataloader("source"))).labels.tolist() == [0, 1, 1, 2]
    assert next(iter(data.test_dataloader()[-1])).labels.tolist() == [2, 0, 2]


def test_class_names_in_another_order_renumber_the_source():
    data = PairedDataModule(folder("a", ("bed", "chair")), folder("b", ("bed",)), class_names=["chair", "bed"])
    assert next(iter(data.pool_dataloader("source"))).labels.tolist() == [1, 0]


@pytest.mark.parametrize("first", [None, ["0", "1", "2"], ["a", "b", "c"]])
def test_a_trained_model_is_never_given_other_classes(first):
    model = toy_model(SourceOnly)
    fit(model, toy_data(class_names=first), epochs=1).save_checkpoint("first.ckpt")
    others = toy_data(class_names=["1", "2", "3"])
    for attempt in (
        lambda: fit(model, others),
        lambda: trainer_for().test(load("first.ckpt"), datamodule=others),
        lambda: fit(toy_model(SourceOnly), others, resume="first.ckpt"),
    ):
        with pytest.raises(SettingError, match="was trained on the classes"):
            attempt()


def test_models_trained_in_a_loop_differ_and_follow_the_global_seed():
    data = toy_data(seed=None)

    def trained():
        model = SourceOnly(num_classes=3, backbone_options={"widths": [4], "pooled_width": 8})
        before = torch.get_rng_state(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002
        fit(model, data, epochs=1)
        assert torch.equal(torch.get_rng_state(), before[0])
        assert (np.random.get_state()[1].tolist(), random.getstate()) == before[1:]  # noqa: NPY002
        return model

    assert all(differences(*pair) for pair in combinations([trained() for _ in range(3)], 2))
    torch.manual_seed(2)
    reused = trained()
    data = toy_data(seed=None)
    torch.manual_seed(2)
    assert not differences(reused, trained()) and data.run_seed == 2


@pytest.mark.parametrize("modality", [None, "points"])
def test_only_what_is_said_to_be_a_cloud_is_augmented_as_one(modality):
    def trained(scan_like):
        torch.manual_seed(0)
        model = SourceOnly(num_classes=3, backbone=nn.Sequential(nn.Flatten(), nn.Linear(96, 4)), feature_dim=4)
        model.classifier.bias.data.zero_()  # so that it predicts more than one class
        fit(model, toy_data(modality=modality), epochs=1, callbacks=[SelfTraining(1, 1, 0.0, scan_like=scan_like)])
        return model

    assert bool(differences(trained(0.8), trained(0.0))) == (modality == "points")


def test_a_point_backbone_is_frozen_only_once_it_is_trained():
    with pytest.raises(SettingError, match="would freeze random weights"):
        fit(toy_model(SourceOnly, freeze_backbone=True), toy_data())
    fit(first := toy_model(SourceOnly), toy_data(), epochs=1)
    before = copy.deepcopy(first.backbone)
    fit(toy_model(SourceOnly, backbone=first.backbone, freeze_backbone=True), toy_data(), epochs=1)
    assert not differences(first.backbone, before)


@pytest.mark.parametrize("method", [PTSFA, DANN])
def test_the_tuner_finds_a_rate_that_training_then_uses(method):
    model, data = toy_model(method, **small(method)), toy_data(steps_per_epoch=10)
    monitor = LearningRateMonitor("epoch")
    trainer = trainer_for(3, callbacks=[monitor, SelfTraining(1, 1)], logger=CSVLogger("logs"))
    found = Tuner(trainer).lr_find(model, datamodule=data, min_lr=1e-5, num_training=25)
    assert found.results["lr"] == sorted(found.results["lr"]) and len(set(found.results["loss"])) > 12
    assert not differences(model, toy_model(method, **small(method)))
    trainer.fit(model, datamodule=data)
    assert trainer.current_epoch == 4 and monitor.lrs["lr-Adam/pg1"][0] == pytest.approx(found.suggestion())
    trainer.save_checkpoint("tuned.ckpt")
    assert load("tuned.ckpt").learning_rate == pytest.approx(found.suggestion())


def test_a_hook_of_the_users_need_not_call_super_for_the_schedules():
    mine = toy_model(type("Mine", (DANN,), {"on_train_batch_start": lambda *_: None}), discriminator_width=8)
    plain = toy_model(DANN, discriminator_width=8)
    fit(mine, toy_data()), fit(plain, toy_data())
    assert not differences(mine, plain)
