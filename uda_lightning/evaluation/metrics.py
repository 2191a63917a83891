"""Scores that need labels. A negative label is left out."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

Z_95 = 1.959964


def confusion_matrix(predictions: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """Counts with true classes in rows. A class that the model lacks gets a row of its own after the others."""
    counted = labels >= 0
    rows = max(num_classes, int(labels.max()) + 1)
    return (labels[counted] * num_classes + predictions[counted]).bincount(minlength=rows * num_classes).view(rows, -1)


class ShapeMeanIoU(Metric):
    """The mean over shapes of each shape's mean IoU over the labels in its truth or its prediction.

    This is PointSegDA's score, and scikit-learn's macro `jaccard_score` taken shape by shape.
    """

    higher_is_better = True
    full_state_update = False
    total: Tensor
    shapes: Tensor

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("shapes", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, predictions: Tensor, labels: Tensor) -> None:
        """Both are classes `(B, N)`."""
        counted = labels >= 0

        def count(classes: Tensor, mask: Tensor) -> Tensor:
            return labels.new_zeros(len(labels), self.num_classes).scatter_add(1, classes.clamp_min(0), mask.long())

        both = count(labels, predictions == labels)
        either = count(labels, counted) + count(predictions, counted) - both
        self.total += ((both / either.clamp_min(1)).sum(1) / (either > 0).sum(1).clamp_min(1)).sum()
        self.shapes += counted.any(1).sum()

    def compute(self) -> Tensor:
        return self.total / self.shapes


def _accuracies(confusion: Tensor) -> dict[str, float]:
    sizes, hits = confusion.sum(1), confusion.diagonal()
    balanced = (hits / sizes[: len(hits)].clamp_min(1)).sum() / (sizes > 0).sum()
    return {"accuracy": (hits.sum() / sizes.sum()).item(), "balanced_accuracy": balanced.item()}


def scene_scores(confusion: Tensor, class_names: Sequence[str]) -> dict[str, float]:
    """Over all points together. A class that is neither in the labels nor predicted has no IoU, and is in no mean."""
    if not confusion.any():
        return {}
    hits, unions = confusion.diagonal().tolist(), (confusion.sum(0) + confusion.sum(1) - confusion.diagonal()).tolist()
    ious = {f"iou_{name}": hit / union for name, hit, union in zip(class_names, hits, unions, strict=True) if union}
    return _accuracies(confusion.double()) | {"miou": statistics.fmean(ious.values())} | ious


def labelled_scores(predictions: Tensor, labels: Tensor, num_classes: int) -> dict[str, float]:
    """Accuracy, the mean of the classes' accuracies and, for per-point labels, mIoU."""
    if not (labels >= 0).any():
        return {}
    confusion = confusion_matrix(predictions, labels, num_classes)
    scores = _accuracies(confusion.double())
    if labels.ndim == 2:
        miou = ShapeMeanIoU(len(confusion), sync_on_compute=False)
        miou.update(predictions, labels)
        scores["miou"] = miou.compute().item()
    return scores


def wilson_interval(correct: int, total: int) -> tuple[float, float]:
    """The 95% interval of an accuracy. Unlike the normal approximation it holds for few samples and near 100%."""
    z = Z_95
    centre = (correct + z * z / 2) / (total + z * z)
    half = z * math.sqrt(correct * (total - correct) / total + z * z / 4) / (total + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


def open_set_scores(predictions: Tensor, labels: Tensor, novelty: Tensor, num_classes: int) -> dict[str, float]:
    """The class `num_classes` is the unknown one. The H-score is the harmonic mean of the other two scores."""
    is_known, is_unknown = (labels >= 0) & (labels < num_classes), labels >= num_classes
    scores = {}
    if is_known.any():
        scores["known_accuracy"] = (predictions == labels)[is_known].double().mean().item()
    if is_unknown.any():
        scores["unknown_recall"] = (predictions == num_classes)[is_unknown].double().mean().item()
    if len(scores) == 2:
        scores["h_score"] = float(statistics.harmonic_mean(scores.values()))
        known, unknown = novelty[is_known].sort().values, novelty[is_unknown]
        below = torch.searchsorted(known, unknown) + torch.searchsorted(known, unknown, right=True)  # a tie counts half
        scores["novelty_auroc"] = below.double().mean().item() / (2 * len(known))
    return scores
