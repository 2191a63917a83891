"""The plan of a run: how long each phase is, and what each step of it optimises."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import lightning as L

from uda_lightning.callbacks.support import callbacks_of, find_callback, keeping_generators, model_of, reseed
from uda_lightning.data import PairedBatch
from uda_lightning.errors import require
from uda_lightning.training import DomainModel, Phase, Schedule, Step, Terms


@runtime_checkable
class SecondPhase(Protocol):
    """A callback that asks for epochs after the method's own, with another objective."""

    added_epochs: int
    learning_rate_scale: float

    def losses(self, model: DomainModel, batch: PairedBatch) -> Terms: ...


@runtime_checkable
class BatchTransform(Protocol):
    """A callback that changes every training batch before the objective sees it."""

    def transform_batch(self, batch: PairedBatch) -> PairedBatch: ...


class RunPlan(L.Callback):
    """Before each step, gives the model its `schedule` and its `step`, sets the learning rates, and seeds torch.

    The generators are put back when training ends, so that what the user draws next does not depend on our seeds.
    """

    def __init__(self) -> None:
        self.added_epochs = 0
        self._second_phase: SecondPhase | None = None
        self._transforms: list[Callable[[PairedBatch], PairedBatch]] = []
        self._generators = ExitStack()

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        callbacks = callbacks_of(trainer)
        self._transforms = [part.transform_batch for part in callbacks if isinstance(part, BatchTransform)]
        phases = [part for part in callbacks if isinstance(part, SecondPhase) and part.added_epochs]
        require(len(phases) < 2, "A run has one phase of self-training: give the trainer one SelfTraining.")
        if phases and not getattr(trainer, "fast_dev_run", False):
            require(
                trainer.max_epochs not in (None, -1) and trainer.max_steps == -1,
                "Self-training follows the trainer's max_epochs: set that, and not max_steps.",
            )
            # A trainer that fits again keeps this plan, and so is not extended twice.
            own_epochs = (trainer.max_epochs or 0) - self.added_epochs
            self._second_phase, self.added_epochs = phases[0], phases[0].added_epochs
            trainer.fit_loop.max_epochs = own_epochs + self.added_epochs

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._generators.enter_context(keeping_generators(trainer))

    def _set_rates(self, trainer: L.Trainer, schedule: Schedule) -> SecondPhase | None:
        phase = self._second_phase if schedule.phase is Phase.SELF_TRAINING else None
        model = model_of(trainer)
        rate = model.learning_rate * (phase.learning_rate_scale if phase else 1.0)
        model.optimization.set_rates(trainer.optimizers, schedule, rate)
        return phase

    def on_train_batch_start(
        self, trainer: L.Trainer, pl_module: L.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        model = model_of(trainer)
        model.schedule = schedule_of(trainer, batch_idx)
        phase = self._set_rates(trainer, model.schedule)
        model.step = Step(self._transforms, phase.losses if phase and model.adapts else None)
        reseed(trainer, batch_idx)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        # A `LearningRateMonitor` looks before the next epoch's first step.
        self._set_rates(trainer, replace(schedule_of(trainer), epoch=trainer.current_epoch + 1))

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._generators.close()

    def on_exception(self, trainer: L.Trainer, pl_module: L.LightningModule, exception: BaseException) -> None:
        self._generators.close()


def schedule_of(trainer: L.Trainer, batch_index: int = 0) -> Schedule:
    """The module's `warmup_epochs`, if it has that attribute, is the warm-up. None there means a tenth of the run.

    Args:
        trainer: One that is fitting.
        batch_index: The step within the epoch.

    Returns:
        Where the run stands.
    """
    plan, module = find_callback(trainer, RunPlan), trainer.lightning_module
    added, batches = plan.added_epochs if plan else 0, trainer.num_training_batches
    lengths: list[float] = [] if trainer.max_epochs in (None, -1) else [trainer.max_epochs - added]
    if trainer.max_steps != -1:
        lengths.append(trainer.max_steps / math.ceil(batches / trainer.accumulate_grad_batches))
    require(lengths, "Schedules depend on the length of the run: set the trainer's max_epochs or max_steps.")
    epochs, warmup = math.ceil(min(lengths)), getattr(module, "warmup_epochs", 0)
    if warmup is None:
        warmup = max(1, int(epochs * getattr(module, "warmup_share", 0.1) + 1e-9))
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
