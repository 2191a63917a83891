"""The parts that a recipe adds to a method. A new one is a field here and an object of its own, and no more."""

from dataclasses import dataclass

import lightning as L

from uda_lightning.callbacks import SourceScanning, TargetBalance
from uda_lightning.errors import require
from uda_lightning.transforms import RotationVotes, Views


@dataclass(frozen=True)
class Extras:
    """Every method takes these as arguments. The defaults add nothing, which is what an overlay asks for.

    Args:
        scan_like: The probability that a source cloud is seen through the virtual sensor.
        fit_sensor: Fit that sensor to the unlabelled target. Without it, the sensor stands for all kinds at once.
        rotation_votes: Predict a cloud from this many rotations about the up axis. Inference takes that much longer.
        balance_target: Thin out, in each batch, the classes that are much commoner in the target than in the source.
            It is for classification, with a pretrained backbone.
    """

    scan_like: float = 0.0
    fit_sensor: bool = True
    rotation_votes: int = 1
    balance_target: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.scan_like <= 1, "scan_like is a probability, from 0 to 1.")
        require(1 <= self.rotation_votes <= 360, "rotation_votes must be from 1 to 360.")

    def views(self) -> Views:
        return RotationVotes(self.rotation_votes) if self.rotation_votes > 1 else Views()

    def callbacks(self) -> list[L.Callback]:
        return [
            *([SourceScanning(self.scan_like, self.fit_sensor)] if self.scan_like else []),
            *([TargetBalance()] if self.balance_target else []),
        ]
