"""Thins out the classes that crowd a target, which most adaptation losses would spread over the others."""

import warnings
from typing import Any

import lightning as L
import torch
from torch import Tensor

from uda_lightning.callbacks.pools import Pools
from uda_lightning.callbacks.support import log_values, paired_data
from uda_lightning.callbacks.target_classes import target_classes
from uda_lightning.data import PairedBatch
from uda_lightning.errors import require
from uda_lightning.transforms.resampling import resample

# A class is in surplus past either of these. A smaller excess may be no more than wrong guesses.
_SURPLUS_FACTOR, _SURPLUS_SHARE = 3, 0.05
_MOST_THINNED = 0.6  # with more than this, too little is left to stand for all the classes


def surplus_weights(shares: Tensor, source_shares: Tensor) -> Tensor:
    """For each class, its share of the source over its share of the target if it is in surplus, and else 1.

    Classes that seem rare are not weighed up, since they may be absent and their few members mistakes.
    """
    is_surplus = (shares > _SURPLUS_FACTOR * source_shares) | (shares > source_shares + _SURPLUS_SHARE)
    return torch.where(is_surplus, source_shares.clamp_min(1e-6) / shares, 1.0)


class TargetBalance(L.Callback):
    """Weighs the target's samples once, before the first step, by the estimate of its classes.

    A method's `balance_target` adds it.
    """

    def __init__(self) -> None:
        self.weights = torch.zeros(0)

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        require(not paired_data(trainer).per_point, "balance_target is for classification: set it to false.")
        self.weights = self.weights.to(pl_module.device)

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        if trainer.current_epoch and len(self.weights) and not pools.target_changed:
            return
        estimate, module = target_classes(trainer).estimate(trainer), trainer.lightning_module
        by_class = surplus_weights(estimate.shares, estimate.source_shares)
        weights = torch.where(estimate.labels < 0, 1.0, by_class[estimate.labels.clamp_min(0)])
        self.weights, thinned = weights.to(module.device), 1 - weights.mean().item()
        log_values(module, {"balance/thinned_share": thinned})
        if thinned > _MOST_THINNED and trainer.is_global_zero:
            warnings.warn(
                f"{(weights < 1).float().mean():.0%} of the target looks like {int((by_class < 1).sum())} of the "
                f"{len(by_class)} classes. If it lacks most of the others, a method that aligns the domains will do "
                "harm, balanced or not. ClassMatching will not.",
                stacklevel=1,
            )

    def transform_batch(self, batch: PairedBatch) -> PairedBatch:
        return batch._replace(target=resample(batch.target, self.weights[batch.target.indices]))

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights.cpu()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.weights = state_dict["weights"]
