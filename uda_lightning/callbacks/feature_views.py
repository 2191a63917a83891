"""Two-dimensional views of both domains' features at a few moments of a run, for the report."""

from dataclasses import replace
from typing import Any

import lightning as L
import numpy as np
import torch
from torch import Tensor

from uda_lightning.callbacks.intermediate_domains import IntermediateDomains
from uda_lightning.callbacks.plan import schedule_of
from uda_lightning.callbacks.pools import Pools, infer
from uda_lightning.callbacks.support import find_callback, paired_data
from uda_lightning.data import Domain
from uda_lightning.data.pairing import size_of
from uda_lightning.evaluation import Outputs

_SHOWN = 250  # samples, or points, of each domain


def _some(count: int) -> list[int]:
    return np.random.default_rng(0).permutation(count)[:_SHOWN].tolist()


class FeatureViews(L.Callback):
    """Keeps `views`: PTSFA's first, middle and last stage or two moments of another method, and the final model."""

    def __init__(self) -> None:
        self.views: list[dict[str, Any]] = []

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        schedule, stages = schedule_of(trainer), find_callback(trainer, IntermediateDomains)
        title = f"before epoch {schedule.epoch + 1}"
        if stages is None:
            if schedule.epoch in (schedule.epochs // 3, 2 * schedule.epochs // 3) and schedule.epoch:
                self._add_sample(trainer, title)
            return
        starts = [epoch for epoch in range(schedule.epochs) if stages.starts_stage(replace(schedule, epoch=epoch))]
        if starts and schedule.epoch in (starts[0], starts[len(starts) // 2], starts[-1]):
            self._add(
                title, pools.source, pools.known_target, stages.select(pools.source, pools.known_target, schedule)
            )

    def on_test_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._add_sample(trainer, "final model")

    def _add_sample(self, trainer: L.Trainer, title: str) -> None:
        data = paired_data(trainer)
        limit = 16 if data.per_point else _SHOWN
        source, target = (
            infer(trainer, domain, _some(size_of(data.splits(domain).train))[:limit]) for domain in Domain
        )
        self._add(title, source, target)

    def _add(self, title: str, source: Outputs, target: Outputs, selected: tuple[Tensor, Tensor] | None = None) -> None:
        rows, labels = zip(*(pool.labelled_rows() for pool in (source, target)), strict=True)
        shown = [[row for row in _some(len(of_pool)) if of_pool[row] >= 0] for of_pool in labels]
        features = torch.cat([features[places] for features, places in zip(rows, shown, strict=True)]).nan_to_num()
        centred = features - features.mean(0)
        # The two leading principal components.
        left, singular_values, _ = torch.linalg.svd(centred, full_matrices=False)
        is_selected = torch.zeros(len(features), dtype=torch.bool)
        if selected is not None:
            is_selected = torch.cat([mask[places] for mask, places in zip(selected, shown, strict=True)])
        places = torch.nn.functional.pad(left * singular_values, (0, 1))[:, :2].clone()
        classes = torch.cat([of_pool[some] for of_pool, some in zip(labels, shown, strict=True)])
        self.views.append(
            {
                "title": title,
                "places": places,
                "num_source": len(shown[0]),
                "is_selected": is_selected,
                "classes": classes,
            }
        )

    def state_dict(self) -> dict[str, Any]:
        return {"views": self.views}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.views = state_dict["views"]
