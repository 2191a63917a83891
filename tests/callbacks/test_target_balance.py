import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from tests.support import fit, small
from uda_lightning import FD, IDAL, PTSFA
from uda_lightning.callbacks import SelfTraining, TargetBalance
from uda_lightning.callbacks.target_balance import surplus_weights
from uda_lightning.data import PairedDataModule, TargetBatch
from uda_lightning.errors import SettingError
from uda_lightning.testing import check_method, toy_data, toy_model
from uda_lightning.transforms.resampling import resample, resampled_rows


def test_only_classes_in_clear_surplus_are_weighed_down():
    weights = surplus_weights(torch.tensor([0.6, 0.04, 0.24, 0.12]), torch.tensor([0.3, 0.01, 0.2, 0.49]))
    torch.testing.assert_close(weights, torch.tensor([0.5, 0.25, 1, 1]))


@pytest.mark.parametrize("size", [2, 7, 32, 257])
def test_resampling_follows_the_weights_to_within_one(size):
    random = torch.Generator().manual_seed(size)
    assert resampled_rows(torch.full((size,), 0.3)).tolist() == list(range(size))
    for power in range(1, 20):
        weights = torch.rand(size, generator=random) ** power + 1e-4
        taken = resampled_rows(weights).bincount(minlength=size)
        assert taken.sum() == size and ((taken - size * weights / weights.sum()).abs() < 1.001).all()


def test_inputs_views_and_indices_are_resampled_together():
    indices = torch.tensor([3, 0, 1, 2])
    batch = resample(TargetBatch(10 * indices, indices, (100 * indices,)), torch.tensor([1.0, 0.01, 0.01, 1.0]))
    assert batch.indices.tolist() == [3, 3, 2, 2]
    assert torch.equal(batch.inputs, 10 * batch.indices) and torch.equal(batch.views[0], 100 * batch.indices)


def test_a_target_that_is_half_one_class_is_not_spread_over_the_others():
    random = torch.Generator().manual_seed(0)
    centres = torch.randn(10, 32, generator=random)

    def domain(labels):
        return TensorDataset(centres[labels] + torch.randn(len(labels), 32, generator=random), labels)

    source, target = (
        domain(torch.arange(400) % 10),
        domain(torch.cat([torch.zeros(84), torch.arange(84) % 6 + 1]).long()),
    )

    def accuracy(balance_target):
        torch.manual_seed(0)
        network = {"backbone": nn.Identity(), "feature_dim": 32, "bottleneck_dim": 32, "discriminator_width": 32}
        model = IDAL(num_classes=10, learning_rate=0.003, balance_target=balance_target, **network)
        data = PairedDataModule(source, target, batch_size=32, steps_per_epoch=25, eval_batch_size=512, seed=0)
        return fit(model, data, epochs=6).callback_metrics["val/target_accuracy"]

    balanced = accuracy(balance_target=True)
    assert balanced > 0.95 and balanced > accuracy(balance_target=False) + 0.15


def test_a_target_that_lacks_most_classes_is_named_as_such():
    labels = torch.arange(50) % 10
    data = PairedDataModule(TensorDataset(torch.eye(10)[labels], labels), TensorDataset(torch.eye(10)[labels % 2]))
    model = IDAL(num_classes=10, backbone=nn.Identity(), feature_dim=10, discriminator_width=8, balance_target=True)
    with pytest.warns(UserWarning, match="100% of the target looks like 2 of the 10 classes"):
        fit(model, data, epochs=1)


def test_weights_are_kept_on_resuming_unless_the_target_is_another():
    def resumed(data):
        balance = TargetBalance()
        fit(toy_model(IDAL, balance_target=True), data, epochs=2, resume="first.ckpt", callbacks=[balance])
        return balance.weights

    first, data = TargetBalance(), toy_data()
    trainer = fit(toy_model(IDAL, balance_target=True), data, epochs=1, callbacks=[first])
    first.weights = torch.linspace(0.5, 1, 24)
    trainer.save_checkpoint("first.ckpt")
    assert torch.equal(resumed(toy_data()), first.weights)
    source = data.splits("source").train
    assert len(resumed(PairedDataModule(source, TensorDataset(*source[:15])))) == 15


@pytest.mark.parametrize(("method", "task"), [(IDAL, "images"), (FD, "points")])
def test_a_balanced_method_is_blind_to_target_labels_and_resumes_exactly(method, task):
    check_method(method, task=task, balance_target=True, **small(method))


def test_self_training_of_a_finished_model_is_balanced_from_its_first_epoch():
    balance = TargetBalance()
    model = toy_model(PTSFA, balance_target=True)
    trainer = fit(model, toy_data(), epochs=0, callbacks=[SelfTraining(1, 1), balance])
    assert len(balance.weights) == 24 and "train/pseudo_label" in trainer.callback_metrics


def test_segmentation_is_refused():
    with pytest.raises(SettingError, match="balance_target is for classification"):
        fit(toy_model(PTSFA, "segmentation", balance_target=True), toy_data("segmentation"))
