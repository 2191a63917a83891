"""Using a checkpoint: loading, prediction on files, and export."""

from uda_lightning.inference.export import export_onnx
from uda_lightning.inference.loading import load
from uda_lightning.inference.prediction import predict
from uda_lightning.inference.results import Prediction, Predictions

__all__ = ["Prediction", "Predictions", "export_onnx", "load", "predict"]
