"""What every method and callback builds on: the model, the phases of a run, the optimiser and the checkpoint format."""

from uda_lightning.training.model import DomainModel, Step, Terms
from uda_lightning.training.schedule import Phase, Schedule

__all__ = ["DomainModel", "Phase", "Schedule", "Step", "Terms"]
