"""What several callbacks need from a trainer."""

from typing import TypeVar

import lightning as L
import numpy as np
import torch

from uda_lightning.data import Domain, PairedDataModule
from uda_lightning.errors import SettingError, require

Found = TypeVar("Found")


def callbacks_of(trainer: L.Trainer) -> list[L.Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def find_callback(trainer: L.Trainer, kind: type[Found]) -> Found | None:
    return next((callback for callback in callbacks_of(trainer) if isinstance(callback, kind)), None)


def paired_data(trainer: L.Trainer) -> PairedDataModule:
    data = getattr(trainer, "datamodule", None)
    if not isinstance(data, PairedDataModule):
        raise SettingError("Adaptation needs a PairedDataModule: call trainer.fit(model, datamodule=data).")
    return data


def require_classification(trainer: L.Trainer, message: str) -> None:
    label = paired_data(trainer).splits(Domain.SOURCE).train[0][1]
    require(torch.as_tensor(label).numel() == 1, message)


def reseed(trainer: L.Trainer, *place: int) -> None:
    """Seed torch from where the run stands. Checkpoints hold no random state, and need none."""
    # The pair sampler has streams 0 to 2 of this seed.
    entropy = [paired_data(trainer).seed or 0, 3, trainer.current_epoch, *place, trainer.global_rank]
    seed, device = int(np.random.SeedSequence(entropy).generate_state(1)[0]), trainer.strategy.root_device
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def class_names_of(module: L.LightningModule, num_classes: int) -> list[str]:
    return getattr(module, "class_names", None) or [str(label) for label in range(num_classes)]


def log_values(module: L.LightningModule, values: dict[str, float], prog_bar: bool = False) -> None:
    """Log numbers for the epoch that every process already agrees on."""
    numbers = {name: float(value) for name, value in values.items()}
    module.log_dict(
        numbers, prog_bar=prog_bar, on_step=False, on_epoch=True, reduce_fx="max", sync_dist=True, batch_size=1
    )


def uses_target_labels(trainer: L.Trainer) -> bool:
    """Whether they reach training, stopping or the choice of checkpoint."""
    watched = [getattr(callback, name, None) for callback in callbacks_of(trainer) for name in ("monitor", "select_by")]
    by_labels = any(str(score).removeprefix("val/").startswith("target_") for score in watched)
    return by_labels or getattr(getattr(trainer, "datamodule", None), "oracle", False)
