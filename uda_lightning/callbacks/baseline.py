"""Keeps the answers of a less adapted model, where one costs next to nothing, to set the final ones against."""

from typing import Any

import lightning as L
import torch
from torch import Tensor
from torch.utils.data import Subset

from uda_lightning.callbacks.plan import schedule_of
from uda_lightning.callbacks.pools import Pools, infer
from uda_lightning.callbacks.source_features import backbone_features, labelled_features
from uda_lightning.callbacks.support import model_of, paired_data
from uda_lightning.data import Domain
from uda_lightning.data.pairing import spread_rows
from uda_lightning.estimation.matching import linear_probe
from uda_lightning.evaluation import Outputs
from uda_lightning.evaluation.decisions import commonest_changes

_SAMPLES, _SEGMENTED_CLOUDS, _PROBED_SOURCE = 2000, 64, 4096
_PROBE = "a linear classifier on the source's frozen features"


class Baseline(L.Callback):
    """Answers a part of what the run is scored on, by the first of these that the run has.

    They are the checkpoint that it started from, a linear classifier on frozen features, the model after a warm-up,
    and the model before self-training.
    """

    def __init__(self, starts_from_checkpoint: bool) -> None:
        self.starts_from_checkpoint = starts_from_checkpoint
        self.name, self.rows, self.predictions = "", list[int](), torch.zeros(0)

    def _name_now(self, trainer: L.Trainer) -> str | None:
        schedule = schedule_of(trainer)
        if schedule.epoch == 0 and self.starts_from_checkpoint:
            return "the checkpoint that the run started from"
        if schedule.epoch == 0:
            return _PROBE if model_of(trainer).network.frozen and not paired_data(trainer).per_point else None
        if schedule.epoch == schedule.warmup_epochs:
            return "the model after its warm-up on the source"
        starts_self_training = schedule.epoch == schedule.epochs and model_of(trainer).adapts
        return "the model before self-training" if starts_self_training else None

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        if pools.target_changed:
            self.name = ""
        if self.name or (name := self._name_now(trainer)) is None:
            return
        model, data = model_of(trainer), paired_data(trainer)
        scored = data.evaluation_sets("test")[Domain.TARGET]
        self.name, self.rows = name, spread_rows(scored, _SEGMENTED_CLOUDS if data.per_point else _SAMPLES)
        part = Subset(scored, self.rows)
        if name == _PROBE:
            probe = linear_probe(*labelled_features(trainer, _PROBED_SOURCE, with_given=False), model.num_classes)
            self.predictions = probe(backbone_features(trainer, Domain.TARGET, dataset=part).labelled_rows()[0]).argmax(
                1
            )
        else:
            outputs = infer(trainer, Domain.TARGET, encode=lambda x, _: (None, model(x)), dataset=part)
            self.predictions = outputs.predictions.short()

    def against(self, final: Outputs, class_names: list[str]) -> dict[str, Any] | None:
        """What results.json holds as `baseline`, given the final model's outputs on the scored target."""
        if not self.name or self.rows[-1] >= len(final.indices):
            return None
        before, after = self.predictions.long().flatten(), final.predictions[self.rows].flatten()
        changed = before != after
        old, new = ([class_names[label] for label in classes[changed].tolist()] for classes in (before, after))
        summary = {
            "name": self.name,
            "samples": len(self.rows),
            "changed_share": changed.double().mean().item(),
            "commonest_changes": commonest_changes(zip(old, new, strict=True)),
        }
        labels = None if final.labels is None else final.labels[self.rows].flatten()
        if labels is None or not (labels >= 0).any():
            return summary

        def accuracy(predictions: Tensor) -> float:
            return (predictions == labels)[labels >= 0].double().mean().item()

        return summary | {"accuracy": accuracy(before), "final_accuracy": accuracy(after)}

    def state_dict(self) -> dict[str, Any]:
        return {"name": self.name, "rows": self.rows, "predictions": self.predictions}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.name, self.rows, self.predictions = (state_dict[name] for name in ("name", "rows", "predictions"))
