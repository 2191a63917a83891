"""The ramp of λ, by which a method brings its adaptation in."""

import math
from typing import Literal, get_args

import lightning as L

from uda_lightning.callbacks.plan import refuse_short_run, schedule_of
from uda_lightning.callbacks.support import log_values
from uda_lightning.errors import require
from uda_lightning.training import Phase, Schedule

Shape = Literal["linear", "sigmoid", "sine", "gaussian", "constant"]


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
