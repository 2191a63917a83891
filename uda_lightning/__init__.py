"""Unsupervised domain adaptation for point clouds and images, on PyTorch Lightning."""

from uda_lightning import methods
from uda_lightning.inference import compare, export_onnx, load, predict, save_cloud, score_labels, suggest
from uda_lightning.methods import *  # noqa: F403
from uda_lightning.runs import adapt, load_recipe

__all__ = ["adapt", "compare", "export_onnx", "load", "load_recipe", "predict", "save_cloud", "score_labels", "suggest"]
__all__ += methods.__all__
