from functools import partial

import lightning as L
import pytest
import torch

from tests.support import fit
from uda_lightning import IDAL, PTSFA, AdaBN
from uda_lightning.callbacks import SelfTraining
from uda_lightning.callbacks.alignment import align_classes, share_gap
from uda_lightning.data import IGNORED
from uda_lightning.errors import SettingError
from uda_lightning.evaluation import Outputs
from uda_lightning.testing import differences, toy_data, toy_model


def binary(first_class, features=None):
    first = torch.tensor(first_class)
    return Outputs(torch.arange(len(first)), torch.stack([first, 1 - first], dim=1).log(), features)


def test_the_self_training_threshold_rises_and_classes_are_balanced():
    confidence = torch.tensor([0.99, 0.98, 0.97, 0.805, 0.7, 0.6, 0.58, 0.55])
    probabilities = torch.stack([confidence, 1 - confidence], dim=1)
    target = Outputs(torch.arange(8), torch.cat([probabilities[:4], probabilities[4:].flip(1)]).log())
    chosen = lambda labels: (labels >= 0).nonzero().flatten().tolist()  # noqa: E731
    assert chosen(SelfTraining(balance_classes=False).label(target, 0)) == [0, 1, 2, 3]
    assert chosen(SelfTraining(balance_classes=False).label(target, 1)) == [0, 1, 2]
    assert chosen(SelfTraining(balance_classes=False).label(target, 50)) == [0, 1, 2]
    assert chosen(SelfTraining(balance_classes=True).label(target, 0)) == [0, 1, 4, 5]


@pytest.mark.parametrize(("threshold", "bias"), [(1.0, 0.0), (0.8, 50.0)], ids=["nothing", "one class"])
def test_self_training_survives_a_round_with_too_few_labels(threshold, bias):
    model = toy_model(PTSFA)
    model.classifier.bias.data[0] += bias
    trainer = fit(model, toy_data(), epochs=0, callbacks=[SelfTraining(2, 1, threshold)])
    assert trainer.current_epoch == 2 and trainer.callback_metrics["train/pseudo_label"] == 0
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_self_training_can_be_used_for_a_second_run():
    rounds = SelfTraining(1, 1)
    assert [fit(toy_model(PTSFA), toy_data(), epochs=3, callbacks=[rounds]).current_epoch for _ in range(2)] == [4, 4]


def test_a_sample_takes_the_label_of_its_neighbours():
    features = torch.tensor([[1.0, 0.0]] * 3 + [[0.0, 1.0]] * 3) + 0.01 * torch.randn(6, 2)
    target = binary([0.9, 0.9, 0.3, 0.1, 0.6, 0.7], features)
    options = {"threshold": 0.6, "balance_classes": False}
    assert SelfTraining(**options).label(target, 0).tolist()[2] == 1
    assert SelfTraining(neighbours=3, **options).label(target, 0).tolist() == [0, 0, 0] + [IGNORED] * 3


def test_neighbours_are_refused_for_segmentation_before_any_training():
    model = toy_model(PTSFA, "segmentation")
    with pytest.raises(SettingError, match="neighbours is for classification"):
        fit(model, toy_data("segmentation"), callbacks=[SelfTraining(1, 1, neighbours=3)])
    assert not differences(model, toy_model(PTSFA, "segmentation"))


def test_alignment_moves_the_least_sure_labels():
    target, even = binary([0.95, 0.95, 0.55, 0.15]), torch.tensor([7, 7])
    assert share_gap(target.probabilities, even) == pytest.approx(0.15)
    assert SelfTraining(threshold=0.0).label(target, 0).tolist() == [0, 0, 0, 1]
    assert SelfTraining(threshold=0.0).label(target, 0, partial(align_classes, counts=even)).tolist() == [0, 0, 1, 1]


def test_a_gap_that_starts_wide_is_never_corrected_even_after_resuming():
    def self_train(align_within, rounds=4, resume=None):
        model, callback = toy_model(PTSFA, learning_rate=0.05), SelfTraining(rounds, 1, 1.0, align_within=align_within)
        model.source_prior.counts += 100
        model.classifier.bias.data[0] += 3  # a gap that the source's loss soon closes
        trainer = fit(model, toy_data(steps_per_epoch=10), epochs=0, callbacks=[callback], resume=resume)
        return trainer, callback.aligns

    trainer, aligns = self_train(0.3)
    assert trainer.callback_metrics["self_training/class_gap"] < 0.3 and not aligns
    trainer, aligns = self_train(0.9, rounds=1)
    trainer.save_checkpoint("first_round.ckpt")
    assert aligns and self_train(0.9, rounds=2, resume="first_round.ckpt")[1]


@pytest.mark.parametrize("task", ["points", "segmentation"])
def test_the_target_is_labelled_by_the_models_votes(task):
    class Check(L.Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            if batch_idx == 0:
                with torch.no_grad():
                    self.voted = model.eval()(next(iter(trainer.datamodule.predict_dataloader())).inputs).argmax(-1)
                model.train()

    model = toy_model(AdaBN, task, rotation_votes=3, learning_rate=0.01)
    fit(model, toy_data(task, steps_per_epoch=10), epochs=2)
    check, rounds = Check(), SelfTraining(1, 1, threshold=0.0)
    fit(model, toy_data(task), epochs=0, callbacks=[rounds, check])
    assert torch.equal(rounds.pseudo_labels, check.voted)


def test_refined_labels_never_see_the_targets_own():
    def trained(labels, **options):
        model = toy_model(IDAL, "images", discriminator_width=8, pyramid_width=8)
        rounds = SelfTraining(2, 1, threshold=0.0, **options)
        fit(model, toy_data("images", labels, steps_per_epoch=4), epochs=2, callbacks=[rounds])
        return model

    options = {"neighbours": 12, "align_within": 1.0}
    model = trained("true", **options)
    assert not differences(model, trained("shuffled", **options)) and differences(model, trained("true"))
