"""Scores a model on a few target files that someone labelled."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from uda_lightning.data.files import are_among
from uda_lightning.data.label_tables import LabelRow, rows_by_file
from uda_lightning.errors import DataError, require, some_of
from uda_lightning.estimation import UNKNOWN
from uda_lightning.evaluation import open_set_scores, wilson_interval
from uda_lightning.evaluation.decisions import FEWEST_ANSWERED, Threshold, thresholds
from uda_lightning.inference.loading import Model, loaded
from uda_lightning.inference.prediction import predict_or_raise, was_given_label
from uda_lightning.methods import AdaptationModule

_SHARES_SHOWN = (1.0, 0.9, 0.75, 0.5, 0.25)


@dataclass(frozen=True)
class SampleScore:
    """A model's score on labelled files.

    Attributes:
        correct: How many it got right.
        total: How many were scored.
        thresholds: The accuracy and the share answered at every `min_confidence`.
        trained_on: How many were left out, because the model was trained on their labels.
        copies_of_source: How many are copies of source samples, or None if the checkpoint does not know.
        open_set: Further scores, for a model that can answer "unknown".
    """

    correct: int
    total: int
    thresholds: list[Threshold] = field(repr=False)
    trained_on: int = 0
    copies_of_source: int | None = None
    open_set: dict[str, float] = field(default_factory=dict)

    @property
    def accuracy(self) -> float:
        """The share of the scored files that the model got right."""
        return self.correct / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """The limits of the accuracy's 95% Wilson interval."""
        return wilson_interval(self.correct, self.total)

    @property
    def curve(self) -> list[Threshold]:
        """A few of the thresholds, from answering everything to answering a quarter."""
        nearest = (min(self.thresholds, key=lambda row: abs(row.share_answered - share)) for share in _SHARES_SHOWN)
        return list(dict.fromkeys(nearest))

    def threshold_for(self, accuracy: float) -> Threshold | None:
        """The lowest threshold at which at least ten of these files are answered this accurately, if there is one."""
        require(0 < accuracy <= 1, "The wanted accuracy is a share above 0 and at most 1, such as 0.9.")
        usable = (row for row in self.thresholds if round(row.share_answered * self.total) >= FEWEST_ANSWERED)
        return next((row for row in usable if row.accuracy >= accuracy), None)


def require_classifier(model: AdaptationModule, what: str) -> None:
    require(
        not model.per_point,
        f"{what} is for classification. To score a segmentation model, give test labelled clouds as --data.target.",
    )


def finds_unknown(model: AdaptationModule) -> bool:
    return model.novelty is not None and model.novelty.threshold is not None


def true_class(row: LabelRow, class_names: list[str], allows_unknown: bool) -> str:
    if row.label not in class_names and not allows_unknown:
        raise DataError(
            f"{row.place} has the class {row.label!r}, not one of {some_of(class_names, 12)}. "
            "New classes need a model that was trained with --data.unknown_classes true, or on labels that name them."
        )
    return row.label if row.label in class_names else UNKNOWN


def score_labels(model: Model, labels: str | PathLike[str], folder: str | PathLike[str] | None = None) -> SampleScore:
    """Score a model on the files in a CSV, as `uda-lightning test --labels` does.

    Args:
        model: A checkpoint's path, or a loaded model.
        labels: A table with the columns `path` and `class`, and `index` for files that stack samples.
        folder: Where its paths count from. Otherwise they count from the table's own folder or the current one.

    Returns:
        The accuracy with its interval, and how it rises when only the surest answers are kept.
    """
    model = loaded(model)
    require_classifier(model, "A table of classes")
    rows = rows_by_file(Path(labels), model.class_names, [] if folder is None else [Path(folder)])
    names = [*model.class_names, UNKNOWN]
    classes = [names.index(true_class(row, model.class_names, finds_unknown(model))) for row in rows.values()]
    results = list(predict_or_raise(model, list(rows)))
    is_new = ~was_given_label(model, results)
    if not is_new.any():
        raise DataError(f"The model was trained on every label in {labels}, so they cannot score it. Label others.")
    results, truth = [result for result, new in zip(results, is_new, strict=True) if new], np.array(classes)[is_new]
    predicted, open_set = np.array([names.index(str(result.class_name)) for result in results]), {}
    if finds_unknown(model):
        novelty = torch.tensor([result.novelty for result in results])
        open_set = open_set_scores(torch.from_numpy(predicted), torch.from_numpy(truth), novelty, model.num_classes)
    # No threshold turns "unknown" into an abstention.
    confidence = np.where(predicted == model.num_classes, 1, [result.confidence for result in results])
    source = model.source_summary.get("identities")
    copies = None if source is None else int(are_among([result.identity or 0 for result in results], source).sum())
    is_correct = predicted == truth
    return SampleScore(
        int(is_correct.sum()), len(truth), thresholds(confidence, is_correct), int((~is_new).sum()), copies, open_set
    )
