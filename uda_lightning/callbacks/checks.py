"""Refuses what would train to a wrong result, and tells whether target labels reach a run."""

import lightning as L
from torch.nn.modules.batchnorm import _BatchNorm

from uda_lightning.callbacks.plan import refuse_short_run, schedule_of
from uda_lightning.callbacks.support import callbacks_of, model_of, paired_data
from uda_lightning.data import PairedBatch
from uda_lightning.errors import DataError, require
from uda_lightning.networks import PointBackbone


def uses_target_labels(trainer: L.Trainer) -> bool:
    """Whether they reach training, stopping or the choice of checkpoint."""
    watched = [getattr(callback, name, None) for callback in callbacks_of(trainer) for name in ("monitor", "select_by")]
    by_labels = any(str(score).removeprefix("val/").startswith("target_") for score in watched)
    return by_labels or paired_data(trainer).oracle


class TrainingChecks(L.Callback):
    """The checks that must wait for a checkpoint to be restored, or for a batch.

    Args:
        tasks: What the method can do.
    """

    def __init__(self, tasks: tuple[str, ...]) -> None:
        self.tasks = tasks

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        model = model_of(trainer)
        task = "segmentation" if model.per_point else "classification"
        require(
            task in self.tasks,
            f"{type(model).__name__} does {' and '.join(self.tasks)}, but these data are for {task}.",
        )
        require(
            paired_data(trainer).has_source or not (model.reshapes_inputs and schedule_of(trainer).epochs),
            f"{type(model).__name__} needs the source's samples. Without them, set max_epochs to 0 and self-train.",
        )
        warmup = schedule_of(trainer).warmup_epochs
        refuse_short_run(trainer, warmup + 1, f"the warm-up takes {warmup}")
        if model.network.frozen and not trainer.global_step:
            parts = [part for part in model.backbone.modules() if isinstance(part, PointBackbone)]
            norms = [norm for part in parts for norm in part.modules() if isinstance(norm, _BatchNorm)]
            require(
                not norms or any(norm.num_batches_tracked for norm in norms),
                "freeze_backbone would freeze random weights, because this point backbone has never been trained. "
                "Set it to false, or start from a trained checkpoint with --start_from.",
            )
        model.is_trained = True

    def on_train_batch_start(
        self, trainer: L.Trainer, pl_module: L.LightningModule, batch: PairedBatch, batch_idx: int
    ) -> None:
        num_classes = model_of(trainer).num_classes
        if batch_idx == 0 and (highest := int(batch.source.labels.max())) >= num_classes:
            raise DataError(f"The source has the label {highest}, but num_classes is {num_classes}.")
