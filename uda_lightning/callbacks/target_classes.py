"""The one estimate of a target's classes, made without its labels, which every other part reads."""

from dataclasses import dataclass
from typing import Any

import lightning as L
import torch
from torch import Tensor

from uda_lightning.callbacks.pools import some_rows
from uda_lightning.callbacks.source_features import backbone_features, labelled_features
from uda_lightning.callbacks.support import find_callback, log_values, model_of, paired_data
from uda_lightning.data import IGNORED, Domain, PairedBatch
from uda_lightning.data.stand_ins import summarise_features
from uda_lightning.errors import SettingError, require
from uda_lightning.estimation import find_unknown, match_classes, summarise_source
from uda_lightning.networks import PointBackbone
from uda_lightning.transforms.resampling import resample

_INTERIM_SAMPLES, _FINAL_SAMPLES, _SUMMARISED_PER_CLASS, _SUMMARISED_CLOUDS = 512, 2048, 8, 16
_NOT_KNOWN_WEIGHT = 1e-6  # not 0, so that a batch without a known sample can still be drawn


@dataclass(frozen=True)
class TargetEstimate:
    labels: Tensor  # (n,), the likeliest class of each training sample, or IGNORED for an unknown one
    shares: Tensor  # (C,), of the known samples
    source_shares: Tensor  # (C,)
    is_from_clusters: bool  # False where the target's clusters were not trusted, and a linear probe stood in


class TargetClasses(L.Callback):
    """Estimates the target's classes when that is first asked for, and keeps the source's summary up to date.

    If the data may hold unknown classes, it finds them after each epoch and keeps them out of the next.
    """

    def __init__(self) -> None:
        self._estimate: TargetEstimate | None = None
        self._summarised_step: int | None = None
        self._batch_weights: Tensor | None = None

    def estimate(self, trainer: L.Trainer) -> TargetEstimate:
        """Every process must ask together, since the first call passes both domains through the network."""
        if self._estimate is None:
            require(not paired_data(trainer).per_point, "The target's classes are estimated only for classification.")
            self._estimate = self.estimate_afresh(trainer)
        return self._estimate

    def estimate_afresh(self, trainer: L.Trainer, limit: int | None = None) -> TargetEstimate:
        model, finds_unknown = model_of(trainer), paired_data(trainer).unknown_classes
        source, labels = labelled_features(trainer, limit)
        described = backbone_features(trainer, Domain.TARGET, some_rows(trainer, Domain.TARGET, limit))
        source, target = (model.network.pretrained_part(rows) for rows in (source, described.labelled_rows()[0]))
        given = (
            torch.full((len(target),), IGNORED) if model.given_labels is None else model.given_labels[described.indices]
        )
        matching = match_classes(source, labels, target, model.num_classes, given)
        is_known = torch.ones(len(target), dtype=torch.bool)
        if finds_unknown:
            matched = matching.probabilities.argmax(1)
            # Even a frozen point backbone has seen only some source.
            is_pretrained = model.network.is_pretrained and not isinstance(model.backbone, PointBackbone)
            model.novelty = find_unknown(source, labels, target, matched, is_pretrained)
            is_known = ~model.novelty.is_unknown(model.novelty(target)) | (given >= 0)
            if is_known.any() and not is_known.all():  # the unknown samples have pulled at the classes' means
                matching = match_classes(source, labels, target[is_known], model.num_classes, given[is_known])
        guesses = torch.full((len(target),), IGNORED).masked_scatter(is_known, matching.probabilities.argmax(1))
        counts = labels[labels >= 0].bincount(minlength=model.num_classes)
        return TargetEstimate(guesses, matching.probabilities.mean(0), counts / counts.sum(), matching.is_from_clusters)

    def reported_shares(self, trainer: L.Trainer) -> Tensor:
        """Those that training used or, if it asked for none, those of the final model on a part of the data."""
        return (self._estimate or self.estimate_afresh(trainer, limit=4096)).shares

    def _share_unknown_rows(self, trainer: L.Trainer) -> None:
        model, finds_unknown = model_of(trainer), paired_data(trainer).unknown_classes
        is_unknown = self._estimate.labels < 0 if finds_unknown and self._estimate is not None else None
        model.unknown_rows = is_unknown if is_unknown is not None and not is_unknown.all() else None
        self._batch_weights = (
            None if is_unknown is None else torch.where(is_unknown, _NOT_KNOWN_WEIGHT, 1.0).to(model.device)
        )

    def _summarise(self, trainer: L.Trainer) -> None:
        model, data = model_of(trainer), paired_data(trainer)
        is_current = self._summarised_step == trainer.global_step or (
            model.network.frozen and self._summarised_step is not None
        )
        self._summarised_step = trainer.global_step
        if is_current:
            return
        if data.unknown_classes:
            self._estimate = self.estimate_afresh(trainer)
            self._share_unknown_rows(trainer)
        is_final = model.network.frozen or trainer.current_epoch + 1 >= (trainer.max_epochs or 0)
        limit = max(_FINAL_SAMPLES if is_final else _INTERIM_SAMPLES, _SUMMARISED_PER_CLASS * model.num_classes)
        limit = _SUMMARISED_CLOUDS if data.per_point else limit
        features, labels = labelled_features(trainer, limit)
        if not data.per_point and (data.has_source or (data.knows_source and data.added_classes)):
            model.source_summary["features"] = summarise_features(features, labels, model.num_classes)._asdict()
        if not data.unknown_classes:
            target = backbone_features(trainer, Domain.TARGET, some_rows(trainer, Domain.TARGET, limit // 4))
            assert target.features is not None
            source, seen = (model.network.pretrained_part(rows) for rows in (features, target.features))
            model.novelty = summarise_source(source, labels, model.num_classes, seen)

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        if stage == "fit":
            self._estimate = self._summarised_step = None

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        model, data = model_of(trainer), paired_data(trainer)
        if data.resumed_target != "same":
            self._estimate = None
        # Random features cannot tell what is unknown, so a new point backbone waits for the end of its first epoch.
        if data.unknown_classes and self._estimate is None and (model.is_trained or model.network.is_pretrained):
            self._summarise(trainer)
        self._share_unknown_rows(trainer)

    def transform_batch(self, batch: PairedBatch) -> PairedBatch:
        if self._batch_weights is None:
            return batch
        return batch._replace(target=resample(batch.target, self._batch_weights[batch.target.indices]))

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: L.LightningModule, *_: Any, **__: Any) -> None:
        # Validation and checkpoints come before the hooks for the end of an epoch.
        finds_unknown = paired_data(trainer).unknown_classes
        if (trainer.is_last_batch or trainer.global_step == trainer.max_steps) and (
            finds_unknown or trainer.checkpoint_callbacks
        ):
            self._summarise(trainer)
            if finds_unknown and self._estimate is not None:
                log_values(pl_module, {"target/unknown_share": (self._estimate.labels < 0).float().mean().item()})

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._summarise(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {} if self._estimate is None else dict(vars(self._estimate))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._estimate = TargetEstimate(**state_dict) if state_dict else None


def target_classes(trainer: L.Trainer) -> TargetClasses:
    callback = find_callback(trainer, TargetClasses)
    if callback is None:
        raise SettingError("The estimate of the target's classes needs an AdaptationModule.")
    return callback
