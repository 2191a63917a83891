"""Re-estimates BatchNorm's running statistics on the target."""

from typing import Any

import lightning as L
import numpy as np

from uda_lightning.callbacks.plan import schedule_of
from uda_lightning.callbacks.pools import device_batches, side_pass
from uda_lightning.callbacks.support import model_of, paired_data
from uda_lightning.data import Domain
from uda_lightning.data.pairing import size_of
from uda_lightning.training import Phase

_INTERIM_SAMPLES, _INTERIM_TILES = 256, 32


def reestimate_at_epoch_end(trainer: L.Trainer, last_epoch: int) -> None:
    """Call it after each batch, since validation runs before the hooks for the end of an epoch.

    The last epoch uses the whole target. The others use a few hundred samples, which is enough for their validation
    and their checkpoint.
    """
    if not trainer.is_last_batch and trainer.global_step != trainer.max_steps:
        return
    data, model = paired_data(trainer), model_of(trainer, "TargetStatistics")
    if model.network.keeps_statistics:
        return
    rows = np.arange(size_of(data.splits(Domain.TARGET).train))
    rows = rows if model.unknown_rows is None else rows[~model.unknown_rows.numpy()]
    size, step = len(rows), data.eval_batch_size * trainer.world_size
    interim = _INTERIM_TILES if data.modality == "scenes" else _INTERIM_SAMPLES
    wanted = size if trainer.current_epoch == last_epoch else min(size, interim)
    # Shuffled, or a batch's variance could be that of one class; and filled up, so that batches weigh the same.
    indices = np.resize(np.random.default_rng(0).permutation(rows), -(-wanted // step) * step).tolist()

    norms = model.network.norms()
    momenta = [norm.momentum for norm in norms]
    with side_pass(trainer):
        for norm in norms:
            norm.reset_running_stats()
            norm.training, norm.momentum = True, None  # the plain mean over batches
        for batch in device_batches(trainer, data.pool_dataloader(Domain.TARGET, indices)):
            with trainer.precision_plugin.forward_context():
                model.encode(batch.inputs, Domain.TARGET)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
            for statistic in (norm.running_mean, norm.running_var):
                assert statistic is not None
                statistic.copy_(trainer.strategy.reduce(statistic, reduce_op="mean"))


def reestimate_before_self_training(trainer: L.Trainer) -> None:
    schedule = schedule_of(trainer)
    if schedule.phase is not Phase.SELF_TRAINING:
        reestimate_at_epoch_end(trainer, last_epoch=schedule.epochs - 1)


class TargetStatistics(L.Callback):
    """For methods whose training never passes an undeformed target through the network."""

    def on_train_batch_end(self, trainer: L.Trainer, *_: Any, **__: Any) -> None:
        reestimate_before_self_training(trainer)
