"""PTSFA's stages: a series of domains that lead from the source to the target."""

import math
from typing import Literal, get_args

import lightning as L
import torch
from torch import Tensor

from uda_lightning.callbacks.plan import refuse_short_run, schedule_of
from uda_lightning.callbacks.pools import Pools, require_pool_inference
from uda_lightning.callbacks.selection import most_confident
from uda_lightning.callbacks.support import class_names_of, log_values
from uda_lightning.errors import SettingError, require
from uda_lightning.evaluation import Outputs
from uda_lightning.networks import ClassStatistics
from uda_lightning.networks.state import class_means
from uda_lightning.training import Phase, Schedule

Selection = Literal["ratio", "threshold"]


def _statistics_of(module: L.LightningModule) -> ClassStatistics:
    statistics = getattr(module, "intermediate_domain", None)
    if not isinstance(statistics, ClassStatistics):
        raise SettingError("IntermediateDomains needs a module whose intermediate_domain is a ClassStatistics.")
    return statistics


class IntermediateDomains(L.Callback):
    """At the start of each stage, describes an intermediate domain in the module's `intermediate_domain`.

    That attribute is a `ClassStatistics`. The domain is the most confident share σs of each source class together
    with the most confident share σt of each pseudo-labelled target class.

    Args:
        stage_epochs: The length τ of a stage; a twentieth of the run by default.
        selection: `threshold` takes the correctly classified source, and targets above 1 - exp(-0.15 (T - epoch)).
        share_step: Move σ by this much a stage. By default σt rises from 0 to 1 over the epochs after the warm-up.
        decrease_source: Let σs fall as 1 - σt does. Otherwise the whole source is taken.
        increase_target: Let σt rise. Otherwise the whole target is taken from the start.
    """

    def __init__(
        self,
        stage_epochs: int | None = None,
        selection: Selection = "ratio",
        share_step: float | None = None,
        decrease_source: bool = True,
        increase_target: bool = True,
    ) -> None:
        require(stage_epochs is None or stage_epochs >= 1, "stage_epochs must be at least 1.")
        require(share_step is None or 0 < share_step <= 1, "share_step must be above 0 and at most 1.")
        require(selection in get_args(Selection), f"selection must be one of {get_args(Selection)}.")
        self.stage_epochs, self.selection, self.share_step = stage_epochs, selection, share_step
        self.decrease_source, self.increase_target = decrease_source, increase_target

    def _stage_length(self, schedule: Schedule) -> int:
        return self.stage_epochs or max(1, schedule.epochs // 20)

    def starts_stage(self, schedule: Schedule) -> bool:
        since_warmup = schedule.epoch - schedule.warmup_epochs
        return schedule.phase is Phase.ADAPTATION and since_warmup % self._stage_length(schedule) == 0

    def shares(self, schedule: Schedule) -> tuple[float, float]:
        """σs and σt."""
        since_warmup = schedule.epoch - schedule.warmup_epochs
        moved = since_warmup / (schedule.epochs - schedule.warmup_epochs)
        if self.share_step is not None:
            moved = min(1.0, self.share_step * (since_warmup // self._stage_length(schedule)))
        return 1 - moved if self.decrease_source else 1.0, moved if self.increase_target else 1.0

    def select(self, source: Outputs, target: Outputs, schedule: Schedule) -> tuple[Tensor, Tensor]:
        """Flat masks of the samples, or points, that make up the intermediate domain."""
        assert source.labels is not None
        if self.selection == "threshold":
            threshold = 1 - math.exp(-0.15 * (schedule.epochs - schedule.epoch))
            return (source.predictions == source.labels).flatten(), (target.confidence > threshold).flatten()
        source_share, target_share = self.shares(schedule)
        return (
            most_confident(source.confidence.flatten(), source.labels.flatten(), source_share),
            most_confident(target.confidence.flatten(), target.predictions.flatten(), target_share),
        )

    def build(
        self, statistics: ClassStatistics, source: Outputs, target: Outputs, schedule: Schedule
    ) -> dict[str, Tensor]:
        """Update the statistics, and return how many of each class were selected from each domain."""
        num_classes = source.logits.shape[-1]
        source_features, source_labels = source.labelled_rows()
        target_features, pseudo_labels = target.labelled_rows()
        from_source, from_target = self.select(source, target, schedule)
        pseudo_labels = pseudo_labels[from_target]
        counts = {
            "source": source_labels[from_source].bincount(minlength=num_classes),
            "target": pseudo_labels.bincount(minlength=num_classes),
        }
        # A class with nothing selected stays where the source has it.
        from_source |= (counts["source"] + counts["target"] == 0)[source_labels.clamp_min(0)]
        statistics.update(
            torch.cat([source_features[from_source], target_features[from_target]]),
            torch.cat([source_labels[from_source], pseudo_labels]),
            origin=class_means(source_features, source_labels, num_classes)[0],
        )
        return counts

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        require_pool_inference(trainer, self)
        _statistics_of(pl_module)
        schedule = schedule_of(trainer)
        waits = self._stage_length(schedule) if self.selection == "ratio" and self.increase_target else 0
        first = schedule.warmup_epochs + waits
        reason = f"no target sample is selected in the warm-up ({schedule.warmup_epochs}) or the first stage ({waits})"
        refuse_short_run(trainer, first + 1, reason)

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        schedule, module = schedule_of(trainer), trainer.lightning_module
        if not self.starts_stage(schedule):
            return
        counts = self.build(_statistics_of(module), pools.source, pools.known_target, schedule)
        values = {}
        for (domain, selected), pool in zip(counts.items(), (pools.source, pools.known_target), strict=True):
            values[f"stage/{domain}_share"] = selected.sum().item() / pool.predictions.numel()
            names = class_names_of(module, len(selected))
            values |= {f"stage_{domain}/{name}": count for name, count in zip(names, selected.tolist(), strict=True)}
        log_values(module, values)
