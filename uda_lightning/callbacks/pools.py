"""Pool inference: the model's view of every training sample, for whatever builds on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import lightning as L
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from uda_lightning.callbacks.source_augmentation import SourceAugmentation
from uda_lightning.callbacks.support import callbacks_of, keeping_generators, paired_data, reseed
from uda_lightning.data import Domain, SourceBatch
from uda_lightning.data.pairing import random_rows, size_of
from uda_lightning.errors import SettingError
from uda_lightning.evaluation import Outputs, gather_outputs
from uda_lightning.networks import SampleValues
from uda_lightning.training import DomainModel

_SURE_LOGIT = 20.0


@runtime_checkable
class Encoder(Protocol):
    """What pool inference needs from a LightningModule."""

    def encode(self, inputs: Tensor, domain: Domain) -> tuple[Tensor, Tensor]:
        """Features and logits."""


@contextmanager
def side_pass(trainer: L.Trainer) -> Iterator[None]:
    """Evaluation mode without gradient, which leaves every module's mode and the random generators as they were."""
    module = trainer.lightning_module
    if trainer.world_size > 1:  # each process's running statistics have followed its own batches
        for buffer in module.buffers():
            torch.distributed.broadcast(buffer, src=0)
    modes = [(part, part.training) for part in module.modules()]
    try:
        with torch.no_grad(), keeping_generators(trainer):
            module.eval()
            yield
    finally:
        for part, mode in modes:
            part.training = mode


def device_batches(trainer: L.Trainer, loader: DataLoader) -> Iterator[Any]:
    for number, batch in enumerate(loader):
        reseed(trainer, 1 << 30, number)  # a place that no training step has
        yield trainer.strategy.batch_to_device(trainer.precision_plugin.convert_input(batch))


def some_rows(trainer: L.Trainer, domain: Domain, limit: int | None) -> list[int] | None:
    """A fixed part of a domain's training split, or None for all of it."""
    dataset = paired_data(trainer).splits(domain).train
    return None if limit is None or size_of(dataset) <= limit else sorted(random_rows(dataset, limit))


def infer(
    trainer: L.Trainer,
    domain: Domain,
    indices: list[int] | None = None,
    encode: Callable[[Tensor, Domain], tuple[Tensor | None, Tensor]] | None = None,
    dataset: Dataset | None = None,
) -> Outputs:
    """Outputs for a domain's training split, or for `indices` in it. Each process does a share and gets the whole.

    `encode` takes the place of the module's own, and `dataset` that of the split.
    """
    module = trainer.lightning_module
    if not isinstance(module, Encoder):
        raise SettingError("Pool inference needs a module with encode(inputs, domain) -> (features, logits).")
    batches = []
    augmentations = [part for part in callbacks_of(trainer) if isinstance(part, SourceAugmentation)]
    with side_pass(trainer):
        for batch in device_batches(trainer, paired_data(trainer).pool_dataloader(domain, indices, dataset)):
            for augmentation in augmentations if isinstance(batch, SourceBatch) else ():
                batch = augmentation.transform_source(batch)
            with trainer.precision_plugin.forward_context():
                features, logits = (encode or module.encode)(batch.inputs, domain)
            batches.append(Outputs(batch.indices, logits, features, getattr(batch, "labels", None)))
    outputs = gather_outputs(batches)
    assert outputs is not None
    return outputs


def with_given_labels(trainer: L.Trainer, target: Outputs) -> Outputs:
    """The whole target's outputs, made sure of the labels that the user gave, so that no pseudo-label opposes one."""
    module = trainer.lightning_module
    given = module.given_labels if isinstance(module, DomainModel) else None
    if given is None:
        return target
    sure = _SURE_LOGIT * F.one_hot(given.clamp_min(0), target.logits.shape[-1])
    return replace(target, logits=torch.where(given[:, None] >= 0, sure, target.logits))


def without_unknown(trainer: L.Trainer, target: Outputs) -> Outputs:
    module = trainer.lightning_module
    unknown = module.unknown_rows if isinstance(module, DomainModel) else None
    return target if unknown is None else target.rows(~unknown[target.indices])


class Pools:
    """Both domains' training splits as the model sees them now. Each is inferred when it is first asked for.

    Attributes:
        target_changed: The run has just been resumed, and its target may hold other samples than before. Whatever is
            kept for each sample must then be made again, since samples are known by their places.
    """

    def __init__(self, trainer: L.Trainer, target_changed: bool = False) -> None:
        self.trainer, self.target_changed = trainer, target_changed

    @cached_property
    def source(self) -> Outputs:
        return infer(
            self.trainer, Domain.SOURCE, some_rows(self.trainer, Domain.SOURCE, paired_data(self.trainer).pool_limit)
        )

    @cached_property
    def target(self) -> Outputs:
        """Its `labels` are None."""
        return with_given_labels(self.trainer, infer(self.trainer, Domain.TARGET))

    @cached_property
    def known_target(self) -> Outputs:
        """The target without the samples that seem to be of unknown classes."""
        return without_unknown(self.trainer, self.target)


@runtime_checkable
class PoolUser(Protocol):
    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None: ...


class PoolInference(L.Callback):
    """Before each epoch, offers `Pools` to the module and to each callback that has `use_pools(trainer, pools)`.

    They share one pass over each domain, and an epoch in which none of them looks costs nothing.
    """

    def __init__(self) -> None:
        self._target_changed = False

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        resumed_target = paired_data(trainer).resumed_target
        self._target_changed = resumed_target != "same"
        for part in pl_module.modules() if resumed_target == "changed" else ():
            if isinstance(part, SampleValues):
                part.clear()

    def on_train_batch_start(self, trainer: L.Trainer, pl_module: L.LightningModule, *_: Any, **__: Any) -> None:
        if self._target_changed:  # a run that is resumed within an epoch does not start it again
            self.on_train_epoch_start(trainer, pl_module)

    def on_train_epoch_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        pools, self._target_changed = Pools(trainer, self._target_changed), False
        for user in (pl_module, *callbacks_of(trainer)):
            if isinstance(user, PoolUser):
                user.use_pools(trainer, pools)


def require_pool_inference(trainer: L.Trainer, user: object) -> None:
    if not any(isinstance(callback, PoolInference) for callback in callbacks_of(trainer)):
        raise SettingError(f"{type(user).__name__} needs the PoolInference callback beside it.")
