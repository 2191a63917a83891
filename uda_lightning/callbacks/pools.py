"""Pool inference: the model's view of every training sample, for whatever builds on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import lightning as L
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from uda_lightning.callbacks.support import callbacks_of, paired_data, reseed
from uda_lightning.data import Domain, SourceBatch
from uda_lightning.errors import SettingError
from uda_lightning.evaluation import Outputs, gather_outputs


@runtime_checkable
class Encoder(Protocol):
    """What pool inference needs from a LightningModule."""

    def encode(self, inputs: Tensor, domain: Domain) -> tuple[Tensor, Tensor]:
        """Features and logits."""


@runtime_checkable
class DegradesSource(Protocol):
    """A module may also have this. The source's statistics must be those of what training sees."""

    def degrade(self, batch: SourceBatch) -> SourceBatch: ...


@contextmanager
def side_pass(trainer: L.Trainer) -> Iterator[None]:
    """Evaluation mode without gradient, which leaves every module's mode and the random generators as they were."""
    module, device = trainer.lightning_module, trainer.strategy.root_device
    if trainer.world_size > 1:  # each process's running statistics have followed its own batches
        for buffer in module.buffers():
            torch.distributed.broadcast(buffer, src=0)
    modes = [(part, part.training) for part in module.modules()]
    try:
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            module.eval()
            yield
    finally:
        for part, mode in modes:
            part.training = mode


def device_batches(trainer: L.Trainer, loader: DataLoader) -> Iterator[Any]:
    for number, batch in enumerate(loader):
        reseed(trainer, 1 << 30, number)  # a place that no training step has
        yield trainer.strategy.batch_to_device(trainer.precision_plugin.convert_input(batch))


def infer(
    trainer: L.Trainer,
    domain: Domain,
    indices: list[int] | None = None,
    encode: Callable[[Tensor, Domain], tuple[Tensor | None, Tensor]] | None = None,
) -> Outputs:
    """Outputs for a domain's training split, or for `indices` in it. Each process does a share and gets the whole.

    `encode` takes the place of the module's own.
    """
    module = trainer.lightning_module
    if not isinstance(module, Encoder):
        raise SettingError("Pool inference needs a module with encode(inputs, domain) -> (features, logits).")
    batches = []
    with side_pass(trainer):
        for batch in device_batches(trainer, paired_data(trainer).pool_dataloader(domain, indices)):
            if isinstance(batch, SourceBatch) and isinstance(module, DegradesSource):
                batch = module.degrade(batch)
            with trainer.precision_plugin.forward_context():
                features, logits = (encode or module.encode)(batch.inputs, domain)
            batches.append(Outputs(batch.indices, logits, features, getattr(batch, "labels", None)))
    outputs = gather_outputs(batches)
    assert outputs is not None
    return outputs


class Pools:
    """Both domains' training splits as the model sees them now. Each is inferred when it is first asked for."""

    def __init__(self, trainer: L.Trainer) -> None:
        self.trainer = trainer

    @cached_property
    def source(self) -> Outputs:
        return infer(self.trainer, Domain.SOURCE)

    @cached_property
    def target(self) -> Outputs:
        """Its `labels` are None."""
        return infer(self.trainer, Domain.TARGET)


@runtime_checkable
class PoolUser(Protocol):
    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None: ...


class PoolInference(L.Callback):
    """Before each epoch, offers `Pools` to the module and to each callback that has `use_pools(trainer, pools)`.

    They share one pass over each domain, and an epoch in which none of them looks costs nothing.
    """

    def on_train_epoch_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        pools = Pools(trainer)
        for user in (pl_module, *callbacks_of(trainer)):
            if isinstance(user, PoolUser):
                user.use_pools(trainer, pools)


def require_pool_inference(trainer: L.Trainer, user: object) -> None:
    if not any(isinstance(callback, PoolInference) for callback in callbacks_of(trainer)):
        raise SettingError(f"{type(user).__name__} needs the PoolInference callback beside it.")
