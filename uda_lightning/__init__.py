"""Unsupervised domain adaptation for point clouds and images, on PyTorch Lightning."""

from uda_lightning.inference import export_onnx, load, predict
from uda_lightning.methods import CDAN, DAN, DANN, DSAN, IDAL, ISDA, MCC, PTSFA, TSA, AdaBN, AdaptationModule, SourceOnly

__all__ = ["CDAN", "DAN", "DANN", "DSAN", "IDAL", "ISDA", "MCC", "PTSFA", "TSA", "AdaBN", "AdaptationModule", "SourceOnly", "export_onnx", "load", "predict"]
