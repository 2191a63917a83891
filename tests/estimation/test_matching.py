import pytest
import torch
import torch.nn.functional as F

from tests.estimation.synthetic import Domains
from uda_lightning.estimation import graph, match_classes

SIZES = {
    "even": [30] * 12,
    "two classes": [60, 60] + [0] * 10,
    "half one class": [110] + [10] * 11,
    "a long tail": [80, 60, 45, 34, 26, 20, 15, 11, 8, 6, 5, 4],
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_the_shares_are_found_whatever_they_are(sizes, seed):
    domains = Domains(seed=seed)
    target, labels = domains.target(sizes)
    matching = match_classes(*domains.source(), target, 12)
    assert (matching.probabilities.argmax(1) == labels).float().mean() > 0.97
    assert (matching.probabilities.mean(0) - torch.tensor(sizes) / sum(sizes)).abs().max() < 0.03


def test_a_class_that_is_mostly_misread_is_won_back_and_an_absent_one_is_not_made_up():
    domains = Domains(shift=0.7)
    domains.moved[0] = domains.moved[0].lerp(domains.centres[1], 0.55)
    (source, source_labels), (target, labels) = domains.source(), domains.target([60] * 11 + [0])
    nearest = torch.cdist(target, domains.centres).argmin(1)
    matched = match_classes(source, source_labels, target, 12).probabilities.argmax(1)
    assert (nearest[labels == 0] == 0).float().mean() < 0.7 and (matched[labels == 0] == 0).float().mean() > 0.95
    assert not (matched == 11).any()


def test_classes_that_are_not_clusters_are_left_to_the_probe():
    domains = Domains(shift=0.1)

    def with_defects(features):
        is_faulty = torch.rand(len(features), generator=domains.random) < 0.5
        return features.index_add(1, torch.tensor([0]), 4.0 * is_faulty[:, None]), is_faulty.long()

    domains.centres[:, 0] = domains.moved[:, 0] = 0
    target, labels = with_defects(domains.target()[0])
    matching = match_classes(*with_defects(domains.source()[0]), target, 2)
    assert not matching.is_from_clusters and (matching.probabilities.argmax(1) == labels).float().mean() > 0.95


@pytest.mark.parametrize("count", [1, 2, 11])
def test_tiny_targets_get_probabilities_and_never_a_class_that_the_source_lacks(count):
    domains = Domains(classes=3)
    probabilities = match_classes(*domains.source(size=2), domains.target()[0][:count], 4).probabilities
    torch.testing.assert_close(probabilities.sum(1), torch.ones(count))
    assert not probabilities[:, 3].any()


def test_the_graph_is_the_same_in_blocks(monkeypatch):
    directions = F.normalize(torch.randn(50, 8), dim=1)
    monkeypatch.setattr("uda_lightning.ops.cpu._SIDE", 7)
    found = graph.neighbour_graph(directions)
    assert torch.equal(found.neighbours, (directions @ directions.T).fill_diagonal_(-1).topk(10).indices)
    for row, neighbours in enumerate(found.neighbours):
        assert found.is_mutual[row].tolist() == [row in found.neighbours[other] for other in neighbours]


def test_a_sample_does_not_vouch_for_itself():
    directions, memberships = F.normalize(torch.randn(9, 5), dim=1), torch.rand(9, 3)
    cosines = graph.cosines_to_sums(directions, memberships.T @ directions, memberships)
    for row in range(9):
        others = memberships.index_fill(0, torch.tensor([row]), 0).T @ directions
        torch.testing.assert_close(cosines[row], F.cosine_similarity(others, directions[row][None]))
