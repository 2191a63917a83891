"""Checkpoints that a kill or a full disk cannot damage."""

from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from uda_lightning.callbacks.evaluation import Evaluation
from uda_lightning.callbacks.support import find_callback, settle_logged_values
from uda_lightning.errors import require, some_of
from uda_lightning.evaluation import chosen_validation
from uda_lightning.writing import remove_partial_files, replacing


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the old file and renames. Lightning's own goes through the temp folder, often another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch hides a failed write behind an error about its archive
                raise error.__context__ or error from None


class SaveCheckpoints(Checkpoint):
    """Saves `last.ckpt` after every epoch and, if a score is to choose, `best.ckpt`.

    Args:
        folder: Where they go.
        select_by: A validation score to maximise, without its `val/`.
    """

    def __init__(self, folder: str | Path, select_by: str | None = None) -> None:
        self.folder, self.select_by = Path(folder), select_by

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        for name in ("last.ckpt", "best.ckpt") if trainer.is_global_zero else ():
            remove_partial_files(self.folder / name)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        settle_logged_values(trainer)
        evaluation = find_callback(trainer, Evaluation)
        history = evaluation.history if evaluation and self.select_by else []
        # The best goes first: killed between the two, a resumed run repeats this epoch and saves it again.
        if self.select_by and history and history[-1]["epoch"] == trainer.current_epoch:
            self._require_score(history[-1])
            if chosen_validation(history, self.select_by) == len(history) - 1:
                trainer.save_checkpoint(self.folder / "best.ckpt")
        trainer.save_checkpoint(self.folder / "last.ckpt")

    def on_sanity_check_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self.select_by and (evaluation := find_callback(trainer, Evaluation)):
            self._require_score(evaluation.scores)

    def _require_score(self, scores: dict[str, float]) -> None:
        require(
            self.select_by in scores, f"select_by is {self.select_by}, but validation gives only {some_of(scores, 12)}."
        )
