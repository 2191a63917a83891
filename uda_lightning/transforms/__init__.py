"""Changes to batches, as objects: augmentation for training, and views for prediction. All run on the device."""

from uda_lightning.transforms.augmentation import ScanLike
from uda_lightning.transforms.views import RotationVotes, Views

__all__ = ["RotationVotes", "ScanLike", "Views"]
