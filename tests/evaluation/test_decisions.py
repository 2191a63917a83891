import numpy as np
import pytest
import torch

from uda_lightning.estimation.coverage import representatives
from uda_lightning.evaluation.decisions import paired_difference, thresholds


@pytest.mark.parametrize("from_everything", [False, True])
def test_the_interval_covers_the_truth_about_95_times_in_100(from_everything):
    random, coverages = np.random.default_rng(0), []
    for total, wins, losses, neither in [
        (1500, 200, 120, 180),
        (800, 60, 10, 5),
        (5000, 300, 300, 900),
        (300, 50, 30, 40),
    ]:
        gains = np.repeat([1, -1, 0, 0], [wins, losses, neither, total - wins - losses - neither])
        differing = wins + losses + neither
        for count in (100, 200) if from_everything else (20, 50):
            covered = []
            for _ in range(500):
                rows = random.choice(total if from_everything else differing, count, replace=False)
                seen = gains[rows[rows < differing]]
                low, high = paired_difference((seen > 0).sum(), (seen < 0).sum(), len(seen), differing, total).interval
                covered.append(low <= gains.mean() <= high)
            coverages.append(np.mean(covered))
    print(f"Coverage: mean {np.mean(coverages):.1%}, from {min(coverages):.1%} to {max(coverages):.1%}")
    assert 0.94 <= np.mean(coverages) <= 0.97 and min(coverages) >= 0.92


def test_the_verdicts():
    assert paired_difference(30, 5, 40, 400, 1000).verdict == "better"
    assert paired_difference(5, 30, 40, 400, 1000).verdict == "worse"
    assert paired_difference(3, 1, 5, 400, 1000).verdict == "not enough labels"
    assert paired_difference(0, 0, 0, 400, 1000) == (0, (-0.4, 0.4), "not enough labels")
    assert paired_difference(3, 2, 6, 6, 100) == (0.01, (0.01, 0.01), "better")
    assert paired_difference(0, 0, 0, 0, 100).verdict == "no different"


def test_each_threshold_gives_what_it_says():
    random = np.random.default_rng(0)
    confidence = random.choice(random.random(30), 100).astype(np.float32)
    is_correct = random.random(100) < confidence
    for row in thresholds(confidence, is_correct):
        answered = confidence >= float(str(row.min_confidence))
        assert (row.share_answered, row.accuracy) == pytest.approx((answered.mean(), is_correct[answered].mean()))


def test_representatives_reach_every_cluster_and_avoid_those_that_have_labels():
    clusters = torch.repeat_interleave(torch.tensor([60, 30, 20, 10, 10]))
    features = torch.eye(8)[clusters] + 0.03 * torch.randn(len(clusters), 8)
    assert sorted(clusters[representatives(features, 5, features[:0])].tolist()) == [0, 1, 2, 3, 4]
    assert sorted(clusters[representatives(features, 3, features[[0, 60]])].tolist()) == [2, 3, 4]
    assert sorted(representatives(features, 500, features[:0])) == list(range(130))
