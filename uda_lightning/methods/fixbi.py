"""The method FixBi."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_lightning import losses
from uda_lightning.callbacks import Phase, schedule_of
from uda_lightning.data import IGNORED, Domain, PairedBatch
from uda_lightning.errors import require
from uda_lightning.methods.base import Terms
from uda_lightning.methods.dann import DANN
from uda_lightning.networks import (
    DEFORMED,
    Encoding,
    Network,
    PointBackbone,
)

_SOURCE_SHARES = (0.7, 0.3)
_FIRST_TEMPERATURE = 5.0


class FixBi(DANN):
    """Two networks learn from fixed mixtures of source and target, one nearer each domain, and then teach each other.

    They must start as copies of an adapted model, so the warm-up trains DANN. In the first half of what remains each
    is penalised for its unsure predictions. In the second, each learns the other's sure ones.

    FixBi (Na et al., 2021).

    Args:
        warmup_epochs: The epochs of DANN; a third of the run by default. Give 0 when starting from a checkpoint.
        mixup_weight: The weight of the cross-entropy on mixtures.
        penalty_weight: The weight of the self-penalty.
        matching_weight: The weight of the other network's labels.
        consistency_weight: The weight of their agreement on an even mixture.
        unsure_deviations: How far below its batch's mean confidence a prediction is unsure. 2 needs a batch of 6.
    """

    tasks = ("classification",)
    warmup_share = 1 / 3

    reshapes_inputs = True

    def __init__(
        self,
        warmup_epochs: int | None = None,
        mixup_weight: float = 1.0,
        penalty_weight: float = 1.0,
        matching_weight: float = 1.0,
        consistency_weight: float = 1.0,
        unsure_deviations: float = 2.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            not isinstance(self.backbone, PointBackbone), "FixBi blends its inputs pixel by pixel, so it is for images."
        )
        self.warmup_epochs, self.mixup_weight, self.penalty_weight = warmup_epochs, mixup_weight, penalty_weight
        self.matching_weight, self.consistency_weight = matching_weight, consistency_weight
        self.twin = copy.deepcopy(self.network, {id(self.backbone): self.backbone} if self.freeze_backbone else {})
        self.unsure_deviations = unsure_deviations
        # Kept as changes, so that weight decay draws a temperature back to its start and not to 0.
        self.temperature_changes = nn.Parameter(torch.zeros(2))

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.current_epoch == 0 and schedule_of(self.trainer).epochs:
            self.twin.load_state_dict(self.network.state_dict())

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self.schedule.phase is Phase.WARM_UP and self.trainer.is_last_batch:
            self.twin.load_state_dict(self.network.state_dict())

    def encode(self, inputs: Tensor, domain: Domain | str = Domain.TARGET) -> Encoding:
        """The first network's features, and the logarithm of the two networks' mean probabilities."""
        first = super().encode(inputs, domain)
        if self.training and self.schedule.phase is Phase.WARM_UP:
            return first
        second = self.twin(inputs, domain)
        both = torch.stack([first.logits, second.logits]).float().log_softmax(-1)
        return Encoding(first.features, both.logsumexp(0) - math.log(2))

    def losses(self, batch: PairedBatch) -> Terms:
        if self.schedule.phase is Phase.WARM_UP:
            return super().losses(batch)
        source, target, networks = batch.source.inputs, batch.target.inputs, (self.network, self.twin)

        def logits_of(network: Network, inputs: Tensor, domain: str = DEFORMED) -> Tensor:
            return network(inputs, domain).logits.float()

        if self.network.per_domain:
            with torch.no_grad():  # nothing else would keep the source's running statistics up to date
                self.encode(source, Domain.SOURCE)
        on_target = torch.stack([logits_of(network, target, Domain.TARGET) for network in networks])
        confidence, guesses = losses.probabilities_of(on_target).max(-1)
        is_sure = confidence >= confidence.mean(1, keepdim=True) - self.unsure_deviations * confidence.std(
            1, keepdim=True
        )
        mixup = []
        for network, share, guess in zip(networks, _SOURCE_SHARES, guesses, strict=True):
            logits = logits_of(network, target.lerp(source, share))
            of_source = losses.cross_entropy(logits, batch.source.labels)
            mixup.append(share * of_source + (1 - share) * losses.cross_entropy(logits, guess))
        terms = {"mixup": self.mixup_weight * (mixup[0] + mixup[1])}

        if 2 * self.schedule.epoch < self.schedule.warmup_epochs + self.schedule.epochs:
            softened = (on_target / (_FIRST_TEMPERATURE + self.temperature_changes)[:, None, None]).softmax(-1).amax(-1)
            penalties = -(1 - softened).clamp_min(1e-6).log() * ~is_sure
            return terms | {"penalty": self.penalty_weight * (penalties.sum(1) / (~is_sure).sum(1).clamp_min(1)).sum()}
        taught = torch.where(is_sure, guesses, IGNORED).flip(0)
        first, second = (logits_of(network, (source + target) / 2) for network in networks)
        return terms | {
            "matching": self.matching_weight * 2 * losses.cross_entropy(on_target, taught),
            "consistency": self.consistency_weight * F.mse_loss(first, second),
        }
