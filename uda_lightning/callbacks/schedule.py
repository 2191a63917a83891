"""Where a run stands. Everything scheduled is computed from this and keeps no counter, so resuming cannot upset it."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, get_args

import lightning as L

from uda_lightning.callbacks.support import callbacks_of, log_values
from uda_lightning.errors import require

Shape = Literal["linear", "sigmoid", "sine", "gaussian", "constant"]


class Phase(StrEnum):
    WARM_UP = "warm-up"
    ADAPTATION = "adaptation"
    SELF_TRAINING = "self-training"


@dataclass(frozen=True)
class Schedule:
    epochs: int  # T: warm-up and adaptation together
    warmup_epochs: int = 0
    self_training_epochs: int = 0
    epoch: int = 0
    within_epoch: float = 0.0
    unreached: float = 0.0  # the part of the last epoch that `max_steps` cuts off

    @property
    def phase(self) -> Phase:
        if self.self_training_epochs and self.epoch >= self.epochs:
            return Phase.SELF_TRAINING
        return Phase.WARM_UP if self.epoch < self.warmup_epochs else Phase.ADAPTATION

    def progress(self, per_epoch: bool = False) -> float:
        """From 0 to 1 through the T epochs, and again through self-training."""
        position = self.epoch + (0 if per_epoch else self.within_epoch)
        if self.phase is Phase.SELF_TRAINING:
            return (position - self.epochs) / self.self_training_epochs
        return position / (max(1, self.epochs) - self.unreached)


def schedule_of(trainer: L.Trainer, batch_index: int = 0) -> Schedule:
    """The module's `warmup_epochs`, if it has that attribute, is the warm-up. None there means a tenth of the run."""
    added = sum(getattr(callback, "added_epochs", 0) for callback in callbacks_of(trainer))
    batches = trainer.num_training_batches
    lengths: list[float] = [] if trainer.max_epochs in (None, -1) else [trainer.max_epochs - added]
    if trainer.max_steps != -1:
        lengths.append(trainer.max_steps / math.ceil(batches / trainer.accumulate_grad_batches))
    require(lengths, "Schedules depend on the length of the run: set the trainer's max_epochs or max_steps.")
    epochs = math.ceil(min(lengths))
    warmup = getattr(trainer.lightning_module, "warmup_epochs", 0)
    warmup = (
        max(1, int(epochs * getattr(trainer.lightning_module, "warmup_share", 0.1) + 1e-9))
        if warmup is None
        else warmup
    )
    return Schedule(epochs, warmup, added, trainer.current_epoch, batch_index / batches, epochs - min(lengths))


def refuse_short_run(trainer: L.Trainer, least_epochs: int, reason: str) -> None:
    """Stop before training rather than finish a run that never adapted."""
    schedule = schedule_of(trainer)
    require(
        schedule.epochs >= least_epochs
        or schedule.phase is Phase.SELF_TRAINING
        or getattr(trainer, "fast_dev_run", False),
        f"A run of {schedule.epochs} epoch{'s' * (schedule.epochs != 1)} would end before it adapts: {reason}. "
        f"Set max_epochs to {least_epochs} or more.",
    )


class LambdaSchedule(L.Callback):
    """Sets the module's `strength` (λ) before each step, from the progress p through the run.

    Args:
        maximum: The scale λ0.
        shape: `linear` is p, `sigmoid` is 2 / (1 + exp(-10 p)) - 1, `sine` is sin(π p / 2), `gaussian` is
            exp(-5 (1 - p)²), and `constant` is 1.
        per_epoch: Hold the value through each epoch.
    """

    def __init__(self, maximum: float = 0.25, shape: Shape = "linear", per_epoch: bool = True) -> None:
        require(shape in get_args(Shape), f"The shape of a schedule must be one of {get_args(Shape)}.")
        self.maximum, self.shape, self.per_epoch = maximum, shape, per_epoch

    def value(self, schedule: Schedule) -> float:
        progress = 1.0 if schedule.phase is Phase.SELF_TRAINING else schedule.progress(self.per_epoch)
        shapes = {
            "linear": progress,
            "sigmoid": math.tanh(5 * progress),
            "sine": math.sin(math.pi / 2 * progress),
            "gaussian": math.exp(-5 * (1 - progress) ** 2),
            "constant": 1.0,
        }
        return self.maximum * shapes[self.shape]

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self.per_epoch and self.shape != "constant":
            refuse_short_run(trainer, 2, "λ is still at its starting value in the first")

    def on_train_batch_start(
        self, trainer: L.Trainer, pl_module: L.LightningModule, batch: object, batch_idx: int
    ) -> None:
        pl_module.strength = self.value(schedule_of(trainer, batch_idx))  # type: ignore[assignment]

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if hasattr(pl_module, "strength"):
            log_values(pl_module, {"schedule/lambda": pl_module.strength})  # type: ignore[dict-item]
