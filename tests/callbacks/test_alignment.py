import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import TensorDataset

from tests.support import fit
from uda_lightning import AdaBN
from uda_lightning.callbacks import SelfTraining
from uda_lightning.callbacks.alignment import align_classes, align_parts, part_ranges, share_gap
from uda_lightning.data import IGNORED, Domain
from uda_lightning.testing import differences, toy_data, toy_model


def clouds(*labellings, copies=20):
    labels = torch.tensor(labellings).repeat(copies, 1)
    return TensorDataset(torch.zeros(*labels.shape, 3), labels)


def predictions(seed, *shape):
    torch.manual_seed(seed)
    return (2 * torch.randn(*shape) + torch.randn(shape[-1])).softmax(-1)


@pytest.mark.parametrize("seed", range(3))
def test_class_alignment_narrows_the_gap_and_leaves_matching_shares_alone(seed):
    probabilities, counts = predictions(seed, 200, 5), torch.randint(1, 99, (5,))
    aligned = align_classes(probabilities, counts)
    torch.testing.assert_close(aligned.sum(-1), torch.ones(200))
    assert share_gap(aligned, counts) < share_gap(probabilities, counts)
    torch.testing.assert_close(align_classes(probabilities, probabilities.sum(0)), probabilities)


def test_a_parts_range_is_what_the_source_shows_and_unlabelled_points_widen_it():
    assert part_ranges(clouds([0, 0, 1, 2], [0, 1, 1, 1]), 3).tolist() == [[0.25, 0.25, 0], [0.5, 0.75, 0.25]]
    assert part_ranges(clouds([0, 0, 1, IGNORED]), 3).tolist() == [[0.5, 0.25, 0], [0.75, 0.5, 0.25]]


@pytest.mark.parametrize("seed", range(3))
def test_every_cloud_is_brought_within_the_ranges_and_one_within_them_is_left_alone(seed):
    probabilities, ranges = predictions(seed, 6, 100, 4), torch.tensor([[0.05, 0.1, 0.2, 0.3], [0.15, 0.3, 0.4, 0.5]])
    shares = align_parts(probabilities, ranges).mean(1)
    torch.testing.assert_close(shares, shares.clamp(*ranges), atol=0.01, rtol=0)
    assert not torch.allclose(shares, probabilities.mean(1), atol=0.05)
    own = torch.stack(probabilities.mean(1).aminmax(dim=0))
    torch.testing.assert_close(align_parts(probabilities, own), probabilities)


def test_a_part_that_some_source_clouds_lack_is_neither_invented_nor_erased():
    without, having = [0, 0, 1, 1], [0, 0, 1, 2]
    ranges = part_ranges(clouds(*[without] * 99, having, copies=1), 3)
    labels = torch.tensor([without, having])
    assert torch.equal(align_parts((4.0 * F.one_hot(labels)).softmax(-1), ranges).argmax(-1), labels)


def test_too_few_source_clouds_set_no_range():
    probabilities, ranges = predictions(0, 2, 50, 3), part_ranges(clouds([0, 1, 2, 2], copies=19), 3)
    torch.testing.assert_close(align_parts(probabilities, ranges), probabilities)


def test_self_training_aligns_parts_by_the_sources_labels_alone():
    def trained(target_labels, align_within):
        model, data = toy_model(AdaBN, "segmentation"), toy_data("segmentation", target_labels)
        data.splits(Domain.SOURCE).train.tensors[1][:] = torch.arange(32) % 4 % 3
        rounds = SelfTraining(1, 1, threshold=0.0, align_within=align_within)
        fit(model, data, epochs=1, callbacks=[rounds])
        return model, rounds.pseudo_labels

    (model, aligned), (_, plain) = trained("true", 1.0), trained("true", 0.0)
    assert (aligned == 0).float().mean() > max(0.5, (plain == 0).float().mean())
    assert not differences(model, trained("shuffled", 1.0)[0])
