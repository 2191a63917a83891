"""Checkpoints that a kill or a full disk cannot damage."""

from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from uda_lightning.callbacks.evaluation import Evaluation
from uda_lightning.callbacks.support import find_callback, model_of, settle_logged_values
from uda_lightning.errors import require, some_of
from uda_lightning.evaluation import chosen_validation
from uda_lightning.networks.backbones import weights_hash
from uda_lightning.training import DomainModel, frozen_weights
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

    A frozen backbone's weights are written once, beside them, and join `last.ckpt` when training ends.

    Args:
        folder: Where they go.
        select_by: A validation score to maximise, without its `val/`.
    """

    def __init__(self, folder: str | Path, select_by: str | None = None) -> None:
        self.folder, self.select_by = Path(folder), select_by
        self._token: str | None = None  # of the frozen weights on disk
        self._leaves_out_frozen = False

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        for name in ("last.ckpt", "best.ckpt", frozen_weights.FILE_NAME) if trainer.is_global_zero else ():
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
        self._leaves_out_frozen = isinstance(pl_module, DomainModel) and pl_module.network.frozen
        try:
            trainer.save_checkpoint(self.folder / "last.ckpt")
        finally:
            self._leaves_out_frozen = False

    def on_save_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._leaves_out_frozen and trainer.is_global_zero:
            backbone, is_first = model_of(trainer).backbone, self._token is None
            self._token = self._token or weights_hash(backbone)
            weights = frozen_weights.take_out(checkpoint, backbone, self._token)
            if is_first:
                AtomicCheckpointIO().save_checkpoint(weights, self.folder / frozen_weights.FILE_NAME)

    def teardown(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        last, beside, self._token = self.folder / "last.ckpt", self.folder / frozen_weights.FILE_NAME, None
        if stage == "fit" and trainer.is_global_zero and beside.exists() and last.exists():
            checkpoint = torch.load(last, map_location="cpu", weights_only=True)
            frozen_weights.put_back(checkpoint, last)
            AtomicCheckpointIO().save_checkpoint(checkpoint, last)
            beside.unlink()

    def on_sanity_check_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self.select_by and (evaluation := find_callback(trainer, Evaluation)):
            self._require_score(evaluation.scores)

    def _require_score(self, scores: dict[str, float]) -> None:
        require(
            self.select_by in scores, f"select_by is {self.select_by}, but validation gives only {some_of(scores, 12)}."
        )
