"""Changes to batches, as objects: augmentation for training, and views for prediction. All run on the device."""

from uda_lightning.transforms.sensor import SecondLook, VirtualSensor
from uda_lightning.transforms.sensor_fitting import fit_sensor
from uda_lightning.transforms.views import RotationVotes, Views

__all__ = ["RotationVotes", "SecondLook", "Views", "VirtualSensor", "fit_sensor"]
