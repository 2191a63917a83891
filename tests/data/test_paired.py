from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from uda_lightning.data import Domain, PairedDataModule, ScoredTargetBatch, Splits
from uda_lightning.data.pairing import PairSampler
from uda_lightning.errors import DataError, SettingError


def labelled(size):
    return TensorDataset(torch.randn(size, 4), torch.arange(size) % 2)


def draws(sizes, epoch, rank=0, world_size=1, length=12):
    return list(PairSampler(sizes, length // world_size, 5, lambda: epoch, rank, world_size))


def test_only_evaluation_batches_have_target_labels():
    data = PairedDataModule(labelled(10), labelled(10), batch_size=4)
    assert not hasattr(next(iter(data.train_dataloader())).target, "labels")
    assert not hasattr(next(iter(data.pool_dataloader(Domain.TARGET))), "labels")
    assert not hasattr(next(iter(data.predict_dataloader())), "labels")
    assert isinstance(next(iter(data.test_dataloader()[-1])), ScoredTargetBatch)


def test_each_domain_is_used_evenly_across_epochs():
    drawn = [draw for epoch in range(5) for draw in draws((20, 5), epoch)]
    assert set(Counter(source for source, _, _ in drawn).values()) == {3}
    assert set(Counter(target for _, target, _ in drawn).values()) == {12}
    assert len({seed for _, _, seed in drawn}) == 60


def test_equal_domains_are_shuffled_apart_and_processes_share_an_epoch():
    whole = draws((12, 12), 3)
    assert [source for source, _, _ in whole] != [target for _, target, _ in whole]
    assert sorted(draws((12, 12), 3, 0, 2) + draws((12, 12), 3, 1, 2)) == sorted(whole)


@pytest.mark.parametrize(("ends_with", "steps"), [("source", 5), ("shorter", 1), ("longer", 5)])
def test_a_domain_smaller_than_a_batch_is_repeated(ends_with, steps):
    batches = list(PairedDataModule(labelled(40), torch.randn(3, 4), 8, epoch_ends_with=ends_with).train_dataloader())
    assert len(batches) == steps and batches[0].target.inputs.shape == (8, 4)


def test_unusable_datasets_are_named():
    with pytest.raises(DataError, match="target has no training samples"):
        PairedDataModule(labelled(4), labelled(0)).setup("fit")
    with pytest.raises(DataError, match="has no label"):
        next(iter(PairedDataModule(torch.randn(4, 4), labelled(4)).train_dataloader()))
    with pytest.raises(DataError, match="one shape"):
        next(iter(PairedDataModule(labelled(4), [torch.zeros(2), torch.zeros(3)]).train_dataloader()))


def test_the_oracle_trains_on_the_target_and_needs_a_held_out_test():
    target = labelled(6)
    batch = next(
        iter(PairedDataModule(labelled(9), Splits(target, test=labelled(3)), 4, oracle=True).train_dataloader())
    )
    assert torch.equal(batch.source.inputs, target.tensors[0][batch.source.indices])
    with pytest.raises(SettingError, match="needs a test split"):
        PairedDataModule(labelled(9), target, oracle=True).setup("fit")


def test_evaluation_leaves_the_random_generators_alone():
    data, before = PairedDataModule(labelled(4), labelled(4)), torch.get_rng_state()
    list(data.predict_dataloader())
    assert torch.equal(torch.get_rng_state(), before)


INPUTS = torch.randn(6, 4)


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ([{"image": row, "label": 0} for row in INPUTS], "not a dict of image, label. Wrap it"),
        ([(row, "bed") for row in INPUTS], "the text 'bed'. Give the data class_names"),
        (TensorDataset(INPUTS, torch.eye(3).repeat(2, 1)), "one-hot vectors.*argmax"),
        (TensorDataset(INPUTS, torch.full((6, 2), 0.5)), "soft labels.*argmax"),
        (DataLoader(labelled(6)), "is a DataLoader. Give its `.dataset`"),
        (iter(labelled(6)), "must have a length"),
        (TensorDataset(INPUTS.index_fill(0, torch.tensor(4), torch.nan), torch.arange(6) % 2), "item 4 holds NaN"),
    ],
)
def test_what_a_data_set_may_not_give_is_named_with_its_remedy(source, remedy):
    with pytest.raises(DataError, match=remedy):
        data = PairedDataModule(source, labelled(6), batch_size=6)
        data.setup("fit")
        next(iter(data.train_dataloader()))


def test_labels_may_be_class_names():
    named = [(row, ("bed", "sofa")[place % 2]) for place, row in enumerate(INPUTS)]
    data = PairedDataModule(named, named, class_names=["sofa", "bed"])
    assert next(iter(data.test_dataloader()[-1])).labels.tolist() == [1, 0] * 3
