"""Unsupervised domain adaptation for point clouds and images, on PyTorch Lightning."""

from uda_lightning import methods
from uda_lightning.inference import export_onnx, load, predict
from uda_lightning.methods import *  # noqa: F403

__all__ = ["export_onnx", "load", "predict"]
__all__ += methods.__all__
