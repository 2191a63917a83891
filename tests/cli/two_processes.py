"""Trains and self-trains every method under DDP, and compares what the two processes hold."""

from pathlib import Path

import lightning as L
import torch
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger, WandbLogger

from tests.support import assert_identical, fit, small
from uda_lightning import IDAL, FixBi, SourceOnly
from uda_lightning.callbacks import RunProgress, SaveCheckpoints, SelfTraining
from uda_lightning.methods import METHODS
from uda_lightning.testing import toy_data, toy_model


def everyones(value):
    values = [None, None]
    torch.distributed.all_gather_object(values, value)
    return values


class Compare(L.Callback):
    def use_pools(self, trainer, pools):
        if trainer.current_epoch == 2:
            target, data = pools.target, trainer.datamodule
            assert target.indices.tolist() == list(range(24))
            assert_identical(*everyones(target.features))
            assert len(data.pool_dataloader("target").sampler) == 12
            with torch.no_grad():  # the sharded pass equals one process's
                whole = trainer.lightning_module.eval().encode(data.splits("target").train.tensors[0])
            trainer.lightning_module.train()
            torch.testing.assert_close(target.features, whole.features, rtol=1e-4, atol=1e-5)

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        ours, theirs = everyones(batch.source.indices.tolist())
        assert ours != theirs
        # Running statistics and label counts follow each process's own batches between broadcasts.
        state = {
            name: value for name, value in module.state_dict().items() if "running_" not in name and "prior" not in name
        }
        assert_identical(*everyones(state))


class Talkative(SourceOnly):
    """As a user might write it: a value reduced across processes, and a term that only some batches have."""

    def losses(self, batch):
        terms = super().losses(batch)
        self.log("mine", float(self.global_rank), on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        return terms | {"rare": 0 * terms["source"]} if self.global_rank == self.global_step % 2 == 1 else terms


def with_each_bar_and_logger():
    loggers = [CSVLogger("logs"), WandbLogger(mode="offline", save_dir=Path.cwd()), False]
    for bar, logger in zip((TQDMProgressBar(), RichProgressBar(), RunProgress()), loggers, strict=True):
        callbacks = [bar, SaveCheckpoints("saved"), SelfTraining(1, 1)]
        options = {"devices": 2, "strategy": "ddp", "enable_checkpointing": True, "num_sanity_val_steps": 2}
        model, data = toy_model(Talkative), toy_data()
        trainer = fit(model, data, epochs=2, callbacks=callbacks, logger=logger, **options)
        trainer.test(model, datamodule=data, verbose=False)
        if trainer.is_global_zero:
            print(type(bar).__name__, "in step")


if __name__ == "__main__":
    with_each_bar_and_logger()
    for method in METHODS.values():
        tasks = (
            ["images"] if method is FixBi else [{"classification": "points"}.get(task, task) for task in method.tasks]
        )
        for task in tasks + ["images"] * (method is IDAL):
            callbacks = [Compare(), SelfTraining(1, 1, threshold=0.0)]
            model = toy_model(method, task, balance_target=task == "images", **small(method))
            trainer = fit(
                model,
                toy_data(task),
                epochs=3,
                devices=2,
                strategy="ddp",
                callbacks=callbacks,
                check_val_every_n_epoch=2,
            )
            assert_identical(*everyones(trainer.callback_metrics["val/target_accuracy"]))
            if trainer.is_global_zero:
                print(method.__name__, task, "in step")
