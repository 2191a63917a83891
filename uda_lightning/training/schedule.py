"""A run's phases, and where it stands. Whatever is scheduled follows from this alone, so resuming cannot upset it."""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    """The parts of a run: the source alone, the method's own losses, and then any self-training."""

    WARM_UP = "warm-up"
    ADAPTATION = "adaptation"
    SELF_TRAINING = "self-training"


@dataclass(frozen=True)
class Schedule:
    """The length of each phase, in epochs, and a place among them.

    Attributes:
        epochs: T, the warm-up and the adaptation together.
        warmup_epochs: The first of those, on the source alone.
        self_training_epochs: Those that follow.
        epoch: The current one, from 0.
        within_epoch: The share of it that is done.
        unreached: The part of the last epoch that `max_steps` cuts off.
    """

    epochs: int
    warmup_epochs: int = 0
    self_training_epochs: int = 0
    epoch: int = 0
    within_epoch: float = 0.0
    unreached: float = 0.0

    @property
    def total_epochs(self) -> int:
        return self.epochs + self.self_training_epochs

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
