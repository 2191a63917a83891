"""Prediction on a whole scene."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uda_lightning.data.catalog import Sample
from uda_lightning.data.scenes.preparation import Scene, ScenePreparation
from uda_lightning.data.scenes.stored import SceneFile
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


def label_with(
    logits_of: Callable[[NDArray], NDArray], path: str | PathLike[str], preprocessing: Mapping[str, Any]
) -> NDArray[np.int64]:
    """Label a scene as `predict` does, with a network that runs elsewhere, such as an exported one.

    Args:
        logits_of: It gives `(B, N, C)` for tiles `(B, N, values)`.
        path: The scene's file.
        preprocessing: The `preprocessing` and the `reading` of the model's metadata, merged into one dict.

    Returns:
        An id for each of the file's points, and -1 for those that were removed.
    """
    preparation = ScenePreparation(**{name: value for name, value in preprocessing.items() if name != "kind"})
    _, scene, voxels = SceneFile(Sample(Path(path)), preparation, None).prepare()
    classes = stitch(scene, preparation.num_points, lambda tiles: torch.from_numpy(logits_of(tiles.numpy()))).classes
    return np.append(np.array(preparation.label_ids)[classes], -1)[voxels]
