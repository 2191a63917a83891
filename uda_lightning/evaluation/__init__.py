"""Metrics, label-free scores and figures."""

from uda_lightning.evaluation.label_free import chosen_validation, label_free_scores
from uda_lightning.evaluation.metrics import (
    ShapeMeanIoU,
    confusion_matrix,
    labelled_scores,
    open_set_scores,
    wilson_interval,
)
from uda_lightning.evaluation.outputs import Outputs, gather_outputs

__all__ = [
    "Outputs",
    "ShapeMeanIoU",
    "chosen_validation",
    "confusion_matrix",
    "gather_outputs",
    "label_free_scores",
    "labelled_scores",
    "open_set_scores",
    "wilson_interval",
]
