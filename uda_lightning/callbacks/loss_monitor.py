"""Logs the loss terms and stops a run that diverges, while looking at the device only now and then."""

from typing import Any

import lightning as L
import torch
from torch import Tensor

from uda_lightning.callbacks.support import log_values, settle_logged_values
from uda_lightning.errors import DivergenceError
from uda_lightning.evaluation.outputs import from_every_process

_ADVICE = "The last checkpoint is from before that. A lower learning rate or full precision may help."


class LossMonitor(L.Callback):
    """Logs the epoch's mean of each of the `terms` that a training step returns, or of its loss, under `train/`."""

    def __init__(self) -> None:
        # By the names in a step, in case a method returns different terms at different steps.
        self._sums: dict[tuple[str, ...], Tensor] = {}
        self._first_bad: dict[tuple[str, ...], Tensor] = {}
        self._steps = 0

    def on_train_epoch_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._sums, self._first_bad, self._steps = {}, {}, 0

    def on_train_batch_end(
        self, trainer: L.Trainer, pl_module: L.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        terms = outputs.get("terms") or {"loss": outputs["loss"].detach().float()}
        names, values = tuple(terms), torch.stack(list(terms.values()))
        self._sums[names] = self._sums.get(names, 0) + values
        # One bad step spoils every term of the next, so the first is the one worth naming.
        bad = self._first_bad.get(names)
        self._first_bad[names] = ~values.isfinite() if bad is None else torch.where(bad.any(), bad, ~values.isfinite())
        self._steps += 1
        if trainer.is_last_batch or self._steps % max(1, getattr(trainer, "log_every_n_steps", 50)) == 0:
            self._check(trainer)
            pl_module.log("train/step_loss", values.sum().item(), prog_bar=True, batch_size=1)

    def _check(self, trainer: L.Trainer) -> None:
        # A method's terms may depend on its batch, so the processes can hold different ones. All must stop together.
        ours = [
            name
            for names, flags in self._first_bad.items()
            for name, is_bad in zip(names, flags.tolist(), strict=True)
            if is_bad
        ]
        if culprits := dict.fromkeys(repr(name) for theirs in from_every_process(ours) for name in theirs):
            raise DivergenceError(
                f"The loss term {', '.join(culprits)} became NaN or infinite in epoch {trainer.current_epoch + 1}. "
                + _ADVICE
            )

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        settle_logged_values(trainer)
        self._check(trainer)
        # The epoch's last update shows in no loss yet, and is about to be saved.
        state = {
            name: tensor
            for name, tensor in pl_module.state_dict().items()
            if isinstance(tensor, Tensor) and tensor.is_floating_point()
        }
        finite = torch.stack([tensor.sum(dtype=torch.float32).isfinite() for tensor in state.values()])
        if trainer.strategy.reduce_boolean_decision(not finite.all(), all=False):
            culprit = list(state)[int(finite.int().argmin())]
            raise DivergenceError(f"{culprit} became NaN or infinite in epoch {trainer.current_epoch + 1}. {_ADVICE}")
        means: dict[str, float] = {}
        ours = [pair for names, sums in self._sums.items() for pair in zip(names, sums.tolist(), strict=True)]
        for name, total in (pair for theirs in from_every_process(ours) for pair in theirs):
            means[f"train/{name}"] = means.get(f"train/{name}", 0.0) + total / (self._steps * trainer.world_size)
        if means:
            rate = max(group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups)
            log_values(pl_module, {"train/loss": sum(means.values()), **means, "schedule/learning_rate": rate})
