"""Using a checkpoint: loading, prediction on files, checking and choosing labels, and export."""

from uda_lightning.inference.comparison import Comparison, compare
from uda_lightning.inference.export import export_onnx
from uda_lightning.inference.labelled_sample import SampleScore, score_labels
from uda_lightning.inference.labelling import SamplesToLabel, suggest
from uda_lightning.inference.loading import load
from uda_lightning.inference.prediction import predict
from uda_lightning.inference.results import Prediction, Predictions
from uda_lightning.inference.saving import save_cloud
from uda_lightning.inference.scenes import label_with

__all__ = [
    "Comparison",
    "Prediction",
    "Predictions",
    "SampleScore",
    "SamplesToLabel",
    "compare",
    "export_onnx",
    "label_with",
    "load",
    "predict",
    "save_cloud",
    "score_labels",
    "suggest",
]
