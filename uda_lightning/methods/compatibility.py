"""Refuses data and trainers that a model cannot work with, before they could give a wrong result."""

from typing import TYPE_CHECKING

import lightning as L
from torch import Tensor

from uda_lightning.callbacks.support import find_callback
from uda_lightning.data import PairedDataModule
from uda_lightning.errors import DataError, require, some_of
from uda_lightning.networks import PointBackbone

if TYPE_CHECKING:
    from uda_lightning.methods.base import AdaptationModule


def check_classes(trained_on: list[str], data: object) -> None:
    require(
        getattr(data, "class_names", None) in (None, trained_on),
        f"The model was trained on the classes {trained_on}: give the data those as class_names.",
    )


def check_data(model: "AdaptationModule", data: PairedDataModule, training: bool) -> None:
    if data.class_names is not None:
        require(
            data.num_classes == model.num_classes,
            f"The data have {data.num_classes} classes, but num_classes is {model.num_classes}.",
        )
    if model.class_names != [str(label) for label in range(model.num_classes)]:  # a new model's are numbers
        check_classes(model.class_names, data)
    if isinstance(model.backbone, PointBackbone) and hasattr(data, "per_point"):
        require(data.per_point == model.per_point, "Set per_point alike in the data and in backbone_options.")
    require(
        not training or model.rotation_votes == 1 or getattr(data, "rotate", True),
        "A model that never sees turned clouds cannot vote over turns: set rotation_votes to 1.",
    )


def check_labels(model: "AdaptationModule", labels: Tensor) -> None:
    """For a user's own Datasets, a batch of the source is the first sign of the task and the classes."""
    task = "segmentation" if labels.ndim == 2 else "classification"
    require(
        task in model.tasks, f"{type(model).__name__} does {' and '.join(model.tasks)}, but these data are for {task}."
    )
    if labels.max() >= model.num_classes:
        raise DataError(f"The source has the label {int(labels.max())}, but num_classes is {model.num_classes}.")


def check_callbacks(needed: list[L.Callback], trainer: L.Trainer) -> None:
    missing = [type(callback).__name__ for callback in needed if find_callback(trainer, type(callback)) is None]
    require(not missing, f"The method needs {some_of(missing)}: your configure_callbacks must include super()'s.")
