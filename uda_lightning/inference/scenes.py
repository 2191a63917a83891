"""Prediction on a whole scene."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uda_lightning.data.scenes.preparation import Scene
from uda_lightning.data.scenes.tiles import stitch
from uda_lightning.inference.results import PointAnswers
from uda_lightning.methods import AdaptationModule
from uda_lightning.terminal import progress_bar

_DESCRIBING_POINTS = 64  # of each tile, whose mean features describe the scene


@torch.no_grad()
def label_scene(
    model: AdaptationModule, scene: Scene, num_points: int, points: NDArray, voxels: NDArray
) -> PointAnswers:
    """`voxels` says in which one each of the original `points` lies."""
    features = []

    def logits_of(tiles: Tensor) -> Tensor:
        encoding = model.encode_views(tiles.to(model.device, model.classifier.weight.dtype))
        features.append(encoding.features[:, :_DESCRIBING_POINTS].float().mean(1).cpu().numpy())
        return encoding.logits

    with progress_bar(len(scene.cells), "Labelling tiles", delay=1, leave=False) as progress:
        stitched = stitch(scene, num_points, logits_of, progress.update)
    return PointAnswers(*stitched, np.concatenate(features).mean(0), points, voxels)
