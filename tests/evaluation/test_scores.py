import math

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, jaccard_score

from uda_lightning.data import IGNORED
from uda_lightning.evaluation import (
    Outputs,
    ShapeMeanIoU,
    chosen_validation,
    gather_outputs,
    label_free_scores,
    labelled_scores,
    wilson_interval,
)


@pytest.mark.parametrize("seed", range(10))
def test_miou_equals_scikit_learns_per_shape_macro_jaccard(seed):
    torch.manual_seed(seed)
    predictions, labels = torch.randint(8, (2, 7, 4 + 5 * seed))
    labels[1:, 1::3], labels[0] = IGNORED, IGNORED
    metric = ShapeMeanIoU(8)
    metric.update(predictions[:3], labels[:3])
    metric.update(predictions[3:], labels[3:])
    shapes = [
        jaccard_score(truth[truth >= 0], guess[truth >= 0], average="macro")
        for guess, truth in zip(predictions[1:], labels[1:], strict=True)
    ]
    assert metric.compute().item() == pytest.approx(np.mean(shapes))


@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_accuracies_equal_scikit_learns_with_absent_and_unknown_classes():
    predictions, labels = torch.randint(4, (200,)), torch.tensor([0, 0, 0, 1, 3, 5])[torch.randint(6, (200,))]
    expected = {
        "accuracy": accuracy_score(labels, predictions),
        "balanced_accuracy": balanced_accuracy_score(labels, predictions),
    }
    assert labelled_scores(predictions, labels, 4) == pytest.approx(expected)


@pytest.mark.parametrize(("correct", "total"), [(0, 5), (17, 20), (40, 40)])
def test_the_interval_is_wilsons(correct, total):
    assert wilson_interval(correct, total) == pytest.approx(
        tuple(binomtest(correct, total).proportion_ci(method="wilson")), abs=1e-6
    )


def test_label_free_scores():
    logits = torch.randn(50, 4)
    assert label_free_scores(logits)["nuclear_norm"] == pytest.approx(
        torch.linalg.norm(logits.softmax(1), "nuc").item() / 200**0.5
    )
    assert label_free_scores(99 * torch.eye(4).repeat(3, 1)) == pytest.approx(
        {"information": math.log(4), "nuclear_norm": 1}
    )


def test_a_score_cannot_choose_a_model_that_has_lost_the_source():
    history = [
        {"source_accuracy": source, "information": score}
        for source, score in [(0.2, 1.5), (0.9, 1.0), (0.9, 1.2), (0.3, 2.0), (0.9, 1.1)]
    ]
    assert [chosen_validation(history[:length], "information") for length in range(1, 6)] == [0, 1, 2, 2, 2]


def test_a_repeated_sample_counts_once():
    gathered = gather_outputs(
        [Outputs(torch.tensor(rows), torch.tensor(rows)[:, None] * 1.0) for rows in ([4, 0], [2, 0])]
    )
    assert gathered.indices.tolist() == [0, 2, 4] and gathered.logits.flatten().tolist() == [0, 2, 4]
