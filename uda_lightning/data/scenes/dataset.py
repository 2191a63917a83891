"""Tiles as the samples of a data set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uda_lightning.data.batches import IGNORED
from uda_lightning.data.files import HELD_OUT_EVERY
from uda_lightning.data.pairing import ArrayDataset, Items
from uda_lightning.data.scenes.labels import LabelMap
from uda_lightning.data.scenes.preparation import HEIGHTS, Scene
from uda_lightning.data.scenes.stored import SceneFile
from uda_lightning.data.scenes.tiles import tile_of

Area = Literal["all", "kept", "held out"]
_STRETCH, _TILT, _MOST_NOISE = 0.15, 0.02, 0.06
_GAIN, _OFFSET, _SPECKLE = 0.2, 0.15, 0.1  # of attributes, which run from -1 to 1
_BLANK_SHARE = 0.5


def cells_of(area: Area, count: int) -> range:
    """The last tenth of a scene's cells, which lie together, can be held out."""
    kept = count - max(count > 1, count // HELD_OUT_EVERY)
    return {"all": range(count), "kept": range(kept), "held out": range(kept, count)}[area]


def is_in(area: Area, scene: Scene, voxels: NDArray) -> NDArray[np.bool_]:
    cells, starts = cells_of(area, len(scene.cells)), np.append(scene.cells["start"], len(scene.voxels))
    return (voxels >= starts[cells.start]) & (voxels < starts[cells.stop])


def augmented(tiles: Tensor, has_colour: bool) -> Tensor:
    """Rotated, mirrored, scaled, tilted and noisy, with attributes as from another sensor. The order stays."""
    (heading, mirror, stretch, noise), tilt = torch.rand(4, len(tiles)), _TILT * torch.randn(2, len(tiles))
    cos, sin, side = (2 * math.pi * heading).cos(), (2 * math.pi * heading).sin(), (mirror < 0.5) * 2 - 1
    rows = cos * side, sin * side, tilt[0], -sin, cos, tilt[1], 0 * cos, 0 * cos, 0 * cos + 1
    matrices = (torch.stack(rows) * (1 + _STRETCH * (2 * stretch - 1))).T.view(-1, 3, 3)
    places, heights, attributes = tiles.tensor_split([3, 3 + HEIGHTS], -1)
    places = places @ matrices + _MOST_NOISE * noise[:, None, None] * torch.randn_like(places)
    gain, offset = torch.randn(2, len(tiles), 1, attributes.shape[2])
    attributes = attributes * (1 + _GAIN * gain) + _OFFSET * offset + _SPECKLE * torch.randn_like(attributes)
    if has_colour:  # which can tell one site's classes apart, so that their shapes would never be learnt
        attributes = attributes * (torch.rand(len(tiles), 1, 1) >= _BLANK_SHARE)
    return torch.cat([places, heights, attributes], -1)


@dataclass
class Tiles(ArrayDataset):
    files: Sequence[SceneFile]
    places: NDArray[np.int64]  # (n, 2): each tile's file and cell
    label_map: LabelMap | None
    area: Area = "all"  # outside it, labels are hidden
    is_augmented: bool = False
    wanders: bool = False  # each draw is centred on another of the cell's voxels

    def __len__(self) -> int:
        return len(self.places)

    def take(self, indices: Sequence[int]) -> Items:
        inputs, labels = [], []
        for number, cell in self.places[list(indices)]:
            scene, around = self.files[number].open(), torch.rand(()).item() if self.wanders else None
            tile = tile_of(scene, cell, self.files[number].preparation.num_points, around)
            inputs.append(tile.inputs)
            if self.label_map is not None:
                classes = self.label_map(scene.voxels["label"][tile.rows])
                labels.append(np.where(is_in(self.area, scene, tile.rows), classes, IGNORED))
        tiles = torch.from_numpy(np.stack(inputs))
        if self.is_augmented:
            tiles = augmented(tiles, "colour" in self.files[0].preparation.attributes)
        return tiles, torch.from_numpy(np.stack(labels)) if labels else None
