"""What several callbacks need from a trainer."""

from contextlib import AbstractContextManager
from typing import TypeVar

import lightning as L
import numpy as np
import torch

from uda_lightning.data import PairedDataModule
from uda_lightning.errors import SettingError
from uda_lightning.training import DomainModel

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


def model_of(trainer: L.Trainer, user: str = "This callback") -> DomainModel:
    if not isinstance(trainer.lightning_module, DomainModel):
        raise SettingError(f"{user} needs an AdaptationModule.")
    return trainer.lightning_module


def reseed(trainer: L.Trainer, *place: int) -> None:
    """Seed torch from where the run stands. Checkpoints hold no random state, and need none."""
    # The pair sampler has streams 0 to 2 of this seed.
    entropy = [paired_data(trainer).run_seed or 0, 3, trainer.current_epoch, *place, trainer.global_rank]
    seed, device = int(np.random.SeedSequence(entropy).generate_state(1)[0]), trainer.strategy.root_device
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def keeping_generators(trainer: L.Trainer) -> AbstractContextManager[None]:
    """Undoes any `reseed` within it."""
    device = trainer.strategy.root_device
    return (
        torch.random.fork_rng([]) if device.type == "cpu" else torch.random.fork_rng([device], device_type=device.type)
    )


def class_names_of(module: L.LightningModule, num_classes: int) -> list[str]:
    return getattr(module, "class_names", None) or [str(label) for label in range(num_classes)]


def log_values(module: L.LightningModule, values: dict[str, float], prog_bar: bool = False) -> None:
    """Log numbers for the epoch that every process already agrees on, so that reading them waits for no other."""
    numbers = {name: float(value) for name, value in values.items()}
    # With both flags Lightning neither reduces across processes nor advises it.
    alone = {"sync_dist": True, "rank_zero_only": True}
    module.log_dict(numbers, prog_bar=prog_bar, on_step=False, on_epoch=True, reduce_fx="max", batch_size=1, **alone)


def settle_logged_values(trainer: L.Trainer) -> None:
    """Call it before a collective at the end of an epoch.

    Lightning reduces what a user logs with `sync_dist` when it is first read, and its bars read on one process only.
    """
    _ = trainer.callback_metrics
