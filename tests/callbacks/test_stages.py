import math
from fractions import Fraction

import lightning as L
import pytest
import torch

from tests.support import fit
from uda_lightning import DANN, PTSFA
from uda_lightning.callbacks import IntermediateDomains, LambdaSchedule, Schedule
from uda_lightning.callbacks.selection import most_confident, neighbour_votes
from uda_lightning.data import IGNORED
from uda_lightning.errors import SettingError
from uda_lightning.evaluation import Outputs
from uda_lightning.networks import ClassStatistics
from uda_lightning.testing import differences, toy_data, toy_model


def slow_selection(confidence, labels, share):
    chosen = []
    for label in set(labels.tolist()) - {IGNORED}:
        members = sorted((row for row in range(len(labels)) if labels[row] == label), key=lambda row: -confidence[row])
        chosen += members[: math.ceil(Fraction(share).limit_denominator(100) * len(members))]
    return sorted(chosen)


def covariance_of(statistics, label):
    rows = statistics.spread[statistics.spread_classes == label]
    return rows.T @ rows


@pytest.mark.parametrize("share", [0.0, 0.1, 0.3, 0.7, 1.0])
@pytest.mark.parametrize("seed", range(4))
def test_selection_equals_sorting_each_class(seed, share):
    torch.manual_seed(seed)
    labels = torch.tensor([0] * 10 + [2] + [3] * 23 + [IGNORED] * 4)[torch.randperm(38)]
    confidence = (torch.rand(38) * 8).round()  # with ties
    assert most_confident(confidence, labels, share).nonzero().flatten().tolist() == slow_selection(
        confidence, labels, share
    )


@pytest.mark.parametrize("per_point", [False, True])
@pytest.mark.parametrize("epoch", [2, 6, 11])
def test_statistics_equal_the_formulas(epoch, per_point):
    labels = torch.tensor([0] * 30 + [1] + [2] * 7 + [IGNORED] * 2)  # class 3 is empty
    source, target = torch.randn(2, 40, 5)
    source_logits, target_logits = torch.randn(2, 40, 4) - 9 * (torch.arange(4) == 3)
    shape = (4, 10) if per_point else (40,)
    pools = [
        Outputs(torch.arange(shape[0]), logits.view(*shape, 4), features.view(*shape, 5), given)
        for logits, features, given in ((source_logits, source, labels.view(shape)), (target_logits, target, None))
    ]
    statistics, share = ClassStatistics(4, 5), (epoch - 2) / 10
    IntermediateDomains(1).build(statistics, *pools, Schedule(12, warmup_epochs=2, epoch=epoch))

    from_source = slow_selection(source_logits.softmax(1).amax(1), labels, 1 - share)
    from_target = slow_selection(target_logits.softmax(1).amax(1), target_logits.argmax(1), share)
    for label in range(3):
        rows = [source[row] for row in from_source if labels[row] == label]
        rows = torch.stack(rows + [target[row] for row in from_target if target_logits[row].argmax() == label])
        centred = rows - rows.mean(0)
        torch.testing.assert_close(statistics.mean[label], rows.mean(0))
        torch.testing.assert_close(statistics.shift[label], rows.mean(0) - source[labels == label].mean(0))
        torch.testing.assert_close(covariance_of(statistics, label), centred.T @ centred / len(rows))
    assert not statistics.mean[3].any() and not statistics.shift[3].any() and not covariance_of(statistics, 3).any()
    assert statistics.spread_classes.bincount().max() <= 5


def test_a_class_with_nothing_selected_keeps_its_source_statistics():
    features, labels = torch.randn(8, 3), torch.arange(8) % 2
    always_first = torch.tensor([[9.0, 0.0]] * 8)
    source, target = (
        Outputs(torch.arange(8), always_first, features, labels),
        Outputs(torch.arange(8), always_first, features + 5),
    )
    statistics = ClassStatistics(2, 3)
    counts = IntermediateDomains(selection="threshold").build(statistics, source, target, Schedule(10, epoch=5))
    assert counts["source"].tolist() == [4, 0] and counts["target"].tolist() == [8, 0]
    torch.testing.assert_close(statistics.mean[1], features[labels == 1].mean(0))
    torch.testing.assert_close(statistics.shift[1], torch.zeros(3))


def test_shares_and_lambda_follow_the_paper():
    at = lambda epoch: Schedule(100, warmup_epochs=10, epoch=epoch, within_epoch=0.5)  # noqa: E731
    assert [epoch for epoch in range(100) if IntermediateDomains().starts_stage(at(epoch))] == list(range(10, 100, 5))
    assert IntermediateDomains().shares(at(10)) == (1, 0) and IntermediateDomains().shares(at(55)) == (0.5, 0.5)
    assert IntermediateDomains(share_step=0.05).shares(at(20)) == pytest.approx((0.9, 0.1))
    assert IntermediateDomains(decrease_source=False, increase_target=False).shares(at(55)) == (1, 1)
    assert LambdaSchedule().value(at(40)) == pytest.approx(0.1)
    assert LambdaSchedule(1, "sigmoid", per_epoch=False).value(at(10)) == pytest.approx(2 / (1 + math.exp(-1.05)) - 1)


@pytest.mark.parametrize(
    "switch",
    [
        {"augment": False},
        {"selection": "threshold"},
        {"share_step": 0.1},
        {"decrease_source": False},
        {"increase_target": False},
        {"pseudo_labels": "step"},
        {"temperature": 0.5},
        {"stage_epochs": 2},
        {"max_strength": 0.0},
        {"normalization": "joint"},
        {"scan_like": 1.0},
    ],
    ids=str,
)
def test_each_ablation_switch_changes_the_trained_parameters(switch):
    plain, switched = toy_model(PTSFA), toy_model(PTSFA, **switch)
    for model in (plain, switched):
        fit(model, toy_data(), limit_val_batches=0)
    assert "classifier.weight" in differences(plain.network, switched.network)


@pytest.mark.parametrize("limits", [{"epochs": 2}, {"epochs": -1, "max_steps": 4}])
def test_a_run_too_short_to_reach_the_target_is_refused(limits):
    model = toy_model(PTSFA)
    with pytest.raises(SettingError, match=r"end before it adapts.*3 or more"):
        fit(model, toy_data(), **limits)
    assert not differences(model, toy_model(PTSFA))


def test_a_users_own_callback_takes_the_place_of_the_default():
    class Constant(LambdaSchedule):
        def value(self, schedule):
            return 7.0

    model = toy_model(PTSFA)
    trainer = fit(model, toy_data(), callbacks=[Constant()])
    assert model.strength == 7 and sum(isinstance(callback, LambdaSchedule) for callback in trainer.callbacks) == 1


def test_schedules_do_not_depend_on_gradient_accumulation():
    class Watch(L.Callback):
        def __init__(self):
            self.seen = []

        def on_train_batch_end(self, trainer, module, *_):
            self.seen.append((module.strength, trainer.optimizers[0].param_groups[0]["lr"]))

    watches = Watch(), Watch()
    for watch, accumulate in zip(watches, (1, 3), strict=True):
        callbacks = [watch, LambdaSchedule(1, per_epoch=False)]
        fit(
            toy_model(PTSFA, lr_schedule="inverse"),
            toy_data(steps_per_epoch=5),
            callbacks=callbacks,
            accumulate_grad_batches=accumulate,
        )
    assert watches[0].seen == watches[1].seen
    assert watches[0].seen[10] == pytest.approx((0.5, 1e-3 * 11**-0.75))


def test_neighbours_vote_by_cosine():
    features, votes = torch.tensor([[1.0, 0], [9, 1], [0, 1], [0.1, 5]]), torch.eye(2)[[0, 0, 1, 0]]
    assert neighbour_votes(torch.eye(2), features, votes, k=2).tolist() == [[1, 0], [0.5, 0.5]]


def test_schedules_finish_with_max_steps():
    model = toy_model(DANN, discriminator_width=8)
    fit(model, toy_data(steps_per_epoch=20), epochs=-1, max_steps=5)
    assert model.schedule.progress() == pytest.approx(4 / 5)
