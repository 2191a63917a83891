"""One bar for a whole run on a terminal, and one line an epoch anywhere else."""

import time
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from uda_lightning.callbacks.plan import schedule_of
from uda_lightning.terminal import can_redraw, is_quiet, progress_bar, say

_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
_SCORES = {"source_accuracy": "source", "target_accuracy": "target"}
_PER_POINT_SCORES = {"source_miou": "source mIoU", "target_miou": "target mIoU"}


def _place(trainer: L.Trainer) -> str:
    schedule, is_adapting = schedule_of(trainer), getattr(trainer.lightning_module, "adapts", True)
    return f"Epoch {schedule.epoch + 1}/{schedule.total_epochs}, {schedule.phase if is_adapting else 'source alone'}"


class RunProgress(ProgressBar):
    """Shows the epoch among all phases, the time left, the loss and the latest validation scores."""

    def __init__(self) -> None:
        super().__init__()
        self.is_enabled = True
        self._bar: tqdm | None = None
        self._started, self._first_epoch, self._scores = 0.0, 0, list[str]()

    def disable(self) -> None:
        self.is_enabled = False

    def enable(self) -> None:
        self.is_enabled = True

    def print(self, *args: Any, sep: str = " ", **kwargs: Any) -> None:
        say(sep.join(map(str, args)), to_errors=True)

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        schedule, steps = schedule_of(trainer), trainer.num_training_batches
        self._started, self._first_epoch = time.monotonic(), schedule.epoch
        if self.is_enabled:
            total, done = round((schedule.total_epochs - schedule.unreached) * steps), schedule.epoch * steps
            # Without smoothing, the time left allows for pool passes and validation too.
            self._bar = progress_bar(total, _place(trainer), initial=done, smoothing=0, bar_format=_BAR)

    def on_train_batch_end(
        self, trainer: L.Trainer, pl_module: L.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._bar is not None:
            if batch_idx == 0:
                self._bar.set_description_str(_place(trainer), refresh=False)
            self._bar.update()

    def on_validation_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        logged = trainer.callback_metrics  # read on every process, since reading may reduce across them
        names = _PER_POINT_SCORES if any(f"val/{score}" in logged for score in _PER_POINT_SCORES) else _SCORES
        self._scores = [
            f"{name} {logged[f'val/{score}']:.1%}" for score, name in names.items() if f"val/{score}" in logged
        ]
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(self._scores), refresh=False)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        loss, scores, self._scores = trainer.callback_metrics.get("train/step_loss"), self._scores, []
        if not self.is_enabled or is_quiet() or can_redraw():
            return
        schedule, seconds = schedule_of(trainer), time.monotonic() - self._started
        done = schedule.epoch + 1
        left = tqdm.format_interval(seconds * (schedule.total_epochs - done) / max(1, done - self._first_epoch))
        values = [*([] if loss is None else [f"loss {loss:.3f}"]), *scores, f"{left} left"]
        say(f"{_place(trainer)}: {', '.join(values)}", to_errors=True)

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)
