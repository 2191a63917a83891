"""Selective AdaBN, which is this library's own method for scenes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from uda_lightning import ops
from uda_lightning.callbacks.support import paired_data
from uda_lightning.callbacks.target_statistics import reestimate_before_self_training
from uda_lightning.data import Domain, PairedBatch
from uda_lightning.data.pairing import some_inputs
from uda_lightning.losses import cross_entropy
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.training.model import NormalizationMode

_MEASURED_TILES, _NEIGHBOURS = 256, 12
_DENSE_SHARE = 0.25  # of the points; sparser ones say more about the site than about the sensor

_SAME_SENSOR = (
    "they count as one sensor's. Adapting could then do harm, and the model is trained on the source alone. "
    "To adapt anyway, set --model.least_spacing_ratio 1"
)


def spacing(tiles: Tensor) -> float:
    """The reach of a point's nearest neighbours, where these clouds `(B, N, 3 or more)` are dense."""
    reaches = []
    for tile in tiles[..., :3].float().numpy():
        points = torch.from_numpy(np.unique(tile, axis=0))[None]  # a small scene fills its tile with repeats
        offsets = ops.gather_points(points, ops.nearest_neighbours(points, _NEIGHBOURS)) - points[:, :, None]
        reaches.append(offsets.norm(dim=-1).amax(-1)[0])
    return torch.cat(reaches).quantile(_DENSE_SHARE).item()


class SelectiveAdaBN(AdaptationModule):
    """`L = CE` on the source. Only a target that seems to come from another sensor is adapted to.

    Such a target gets its own BatchNorm statistics, whatever `normalization` says, and any self-training that follows.
    Both undo much of a change of sensor. But they also undo a real change of content, such as from a town to a field,
    so where the domains are sampled alike, every epoch trains on the source alone.

    It is this library's own method, and has no paper.

    Args:
        least_spacing_ratio: How many times sparser than the other one domain must be, to count as another sensor's.
            With 1 the target is always adapted to.
    """

    tasks = ("segmentation",)
    is_another_sensor: Tensor

    def __init__(
        self, least_spacing_ratio: float = 1.15, normalization: NormalizationMode = "per_domain", **kwargs: Any
    ) -> None:
        super().__init__(normalization="per_domain", **kwargs)
        self.least_spacing_ratio = least_spacing_ratio
        self.register_buffer("is_another_sensor", torch.tensor(True))
        self.register_load_state_dict_post_hook(SelectiveAdaBN._apply_choice)

    def _apply_choice(self, *_: Any) -> None:
        self.network.per_domain = self.adapts = bool(self.is_another_sensor)

    def on_train_start(self) -> None:
        data = paired_data(self.trainer)
        finer, coarser = sorted(spacing(some_inputs(data.splits(one).unaugmented, _MEASURED_TILES)) for one in Domain)
        self.is_another_sensor.fill_(coarser >= self.least_spacing_ratio * finer)
        self._apply_choice()
        gap = coarser / max(finer, 1e-12) - 1
        outcome = "the target is adapted to as another sensor's" if self.network.per_domain else _SAME_SENSOR
        self.print(f"As the network sees them, the domains' point spacings differ by {gap:.0%}, so {outcome}.")

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self.network.per_domain:
            reestimate_before_self_training(self.trainer)

    def losses(self, batch: PairedBatch) -> Terms:
        return {"source": cross_entropy(self.encode(batch.source.inputs, Domain.SOURCE).logits, batch.source.labels)}
