"""Thins out the classes that crowd a lopsided target, which most adaptation losses would spread over the others."""

import warnings
from functools import partial
from typing import Any

import lightning as L
import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.callbacks.pools import Pools, infer
from uda_lightning.callbacks.selection import neighbour_votes
from uda_lightning.callbacks.support import log_values, model_of, paired_data
from uda_lightning.data import Domain, PairedBatch, TargetBatch
from uda_lightning.errors import require
from uda_lightning.networks import Network
from uda_lightning.networks.state import class_means

_NEIGHBOURS = 5
# A class is in surplus past either of these. A smaller excess may be no more than wrong guesses.
_SURPLUS_FACTOR, _SURPLUS_SHARE = 3, 0.05
_MOST_THINNED = 0.6  # with more than this, too little is left to stand for all the classes


def guess_classes(features: Tensor, source_means: Tensor, source_counts: Tensor) -> Tensor:
    """For each row, the source class whose mean is nearest by cosine for most of its neighbours."""
    similarities = (features @ F.normalize(source_means, dim=1).T).masked_fill(source_counts == 0, -torch.inf)
    votes = F.one_hot(similarities.argmax(1), len(source_means)).float()
    return neighbour_votes(features, features, votes, _NEIGHBOURS).argmax(1)


def surplus_weights(labels: Tensor, source_counts: Tensor) -> Tensor:
    """For each label, its class's share of the source over its share of `labels` if it is in surplus, and else 1.

    Classes that seem rare are not weighed up, since they may be absent and their few members mistakes.
    """
    wanted = (source_counts / source_counts.sum())[labels]
    found = (labels.bincount() / len(labels))[labels]
    return torch.where((found > _SURPLUS_FACTOR * wanted) | (found > wanted + _SURPLUS_SHARE), wanted / found, 1.0)


def resampled_rows(weights: Tensor) -> Tensor:
    """Systematic resampling: each of n rows is taken n times its share of the weight, to within one."""
    edges = weights.cumsum(0)
    marks = (torch.arange(len(weights), device=weights.device) + 0.5) / len(weights)
    return torch.searchsorted(edges / edges[-1], marks)


def _pretrained_features(network: Network, inputs: Tensor, _: Domain) -> tuple[Tensor, Tensor]:
    features = network.pretrained_output(inputs)
    return features, features[:, :0]  # no logits are needed


class TargetBalance(L.Callback):
    """Weighs the target's samples once, before the first step. A method's `balance_target` adds it.

    The weights come from the pretrained backbone alone. The classifier's would follow its own mistakes.
    """

    def __init__(self) -> None:
        self.weights = torch.zeros(0)

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        require(not paired_data(trainer).per_point, "balance_target is for classification: set it to false.")
        self.weights = self.weights.to(pl_module.device)

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        if trainer.current_epoch and len(self.weights) and not pools.target_changed:
            return
        model = model_of(trainer, "TargetBalance")
        encode = partial(_pretrained_features, model.network)
        means, counts = class_means(*infer(trainer, Domain.SOURCE, encode=encode).labelled_rows(), model.num_classes)
        features = infer(trainer, Domain.TARGET, encode=encode).features
        assert features is not None
        guesses = guess_classes(features, means, counts)
        weights = surplus_weights(guesses, counts)
        self.weights, thinned, surplus = weights.to(model.device), 1 - weights.mean().item(), guesses[weights < 1]
        log_values(model, {"balance/thinned_share": thinned})
        if thinned > _MOST_THINNED and trainer.is_global_zero:
            # A wide shift looks the same from here, so the source's other classes cannot simply be dropped.
            warnings.warn(
                f"{len(surplus) / len(guesses):.0%} of the target looks like {len(surplus.unique())} of the "
                f"{model.num_classes} classes. If it lacks most of the others, adaptation will do harm: leave them "
                "out of the source.",
                stacklevel=1,
            )

    def resample(self, batch: TargetBatch) -> TargetBatch:
        """A batch of the same size, in which samples of surplus classes give way to repeats of the others."""
        rows = resampled_rows(self.weights[batch.indices])
        return TargetBatch(batch.inputs[rows], batch.indices[rows], tuple(view[rows] for view in batch.views))

    def transform_batch(self, batch: PairedBatch) -> PairedBatch:
        return batch._replace(target=self.resample(batch.target))

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights.cpu()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.weights = state_dict["weights"]
