"""Shows the source through the virtual sensor, for any method."""

import lightning as L
from torch import Tensor

from uda_lightning.callbacks.source_augmentation import SourceAugmentation
from uda_lightning.callbacks.support import paired_data
from uda_lightning.data import Domain, PairedDataModule
from uda_lightning.data.pairing import seeded, some_inputs
from uda_lightning.errors import require
from uda_lightning.transforms import VirtualSensor, fit_sensor
from uda_lightning.transforms.sensor import NOT_CLOUDS

_FITTED_CLOUDS = 512


def _some_clouds(data: PairedDataModule, domain: Domain) -> Tensor:
    clouds = some_inputs(data.splits(domain).unaugmented, _FITTED_CLOUDS)
    require(clouds.shape[2:] == (3 + data.num_attributes,), NOT_CLOUDS)
    return clouds[..., :3]


def sensor_for(data: PairedDataModule, probability: float, fitted: bool, seed: int = 0) -> VirtualSensor:
    """A sensor whose scans are prepared as the data's clouds are and, if `fitted`, look like the target's."""
    require(data.modality != "scenes", "scan_like is for objects, and not for scenes: set it to 0.")
    preprocessing, settings = data.preprocessing or {}, None
    if fitted:
        # On the CPU and from a seed, so that every process, and a resumed run, finds the same settings.
        with seeded(seed):
            settings = fit_sensor(*(_some_clouds(data, domain).float() for domain in Domain))
    return VirtualSensor(
        probability, preprocessing.get("num_points"), preprocessing.get("normalize", "unit_ball"), settings
    )


class SourceScanning(SourceAugmentation):
    """Scans each source cloud with this probability. With `fitted`, the sensor is first fitted to the target."""

    def __init__(self, probability: float = 1.0, fitted: bool = True) -> None:
        super().__init__(VirtualSensor(probability))
        self.probability, self.fitted = probability, fitted

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        data = paired_data(trainer)
        self.augment = sensor = sensor_for(data, self.probability, self.fitted and data.has_source, data.run_seed or 0)
        sensor.settings = None if sensor.settings is None else sensor.settings.to(pl_module.device)
