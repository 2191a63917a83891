"""The backbone for tiles of scenes."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_lightning import ops
from uda_lightning.errors import require
from uda_lightning.networks.factored import EdgeConv
from uda_lightning.networks.heads import Linear, PointFeatures, RowNorm
from uda_lightning.networks.point_backbones import PointBackbone
from uda_lightning.ops.geometry import SHAPE_MEASURES, local_shape

_THINNING = 4  # from one level to the next


class _RelativeEdgeConv(EdgeConv):
    """Its first three inputs are places, of which it sees only differences."""

    def on_centre(self, weight: Tensor) -> Tensor:
        return F.pad(weight[:, 3:], (3, 0))


class _LocalHead(nn.Sequential):
    def forward(self, features: PointFeatures) -> Tensor:
        return super().forward(features.per_point)


class EdgeUNet(PointBackbone):
    """A U-Net of EdgeConv layers, which describes each point by its surroundings, wherever it lies in its tile.

    Each level keeps the first quarter of the points, so the coarsest must come first, as `SceneDataModule` gives them.
    It is also told the shape of each point's neighbourhood, which a few labelled scenes would be slow to teach it.

    Args:
        widths: One for each level.
        k: Neighbours a point, itself included.
        head_widths: The layers that give a point its features.
        attributes: How many values follow a point's three coordinates.
    """

    def __init__(
        self,
        widths: Sequence[int] = (32, 48, 64, 64),
        k: int = 12,
        head_widths: Sequence[int] = (48,),
        attributes: int = 0,
    ) -> None:
        require(k >= 3 and widths and head_widths, "EdgeUNet needs k of at least 3, a width and a head width.")
        super().__init__(widths[0], widths[-1], False, head_widths, 0.0, attributes)
        own = [before + SHAPE_MEASURES for before in (attributes, *widths[:-1])]
        self.down = nn.ModuleList(_RelativeEdgeConv(3 + a, b, k) for a, b in zip(own, widths, strict=True))
        self.up = nn.ModuleList(_RelativeEdgeConv(3 + a + b, a, k) for a, b in pairwise(widths))
        self.k, self.point_width, self.num_features = k, own[0] + widths[0] * min(2, len(widths)), head_widths[-1]
        self.head = head = _LocalHead()  # type: ignore[assignment]
        for before, after in zip((self.point_width, *head_widths), head_widths, strict=False):
            head.extend([Linear(before, after, bias=False), RowNorm(after), nn.ReLU()])

    def describe_points(self, points: Tensor) -> PointFeatures:
        places, features, levels = points[..., :3], points[..., 3:], []
        for layer in self.down:
            graph = ops.nearest_neighbours(places, self.k)
            own = torch.cat([features[:, : places.shape[1]], local_shape(places, graph)], -1)
            features = layer(torch.cat([places, own], -1), graph)
            levels.append((places, graph, own, features))
            places = places[:, : max(self.k, places.shape[1] // _THINNING)] / 2
        pooled = features.amax(1)
        for layer, (places, graph, _, finer) in zip(reversed(self.up), reversed(levels[:-1]), strict=True):
            # Only the points that were kept have coarse features. The others find some among their neighbours.
            coarse = F.pad(features, (0, 0, 0, places.shape[1] - features.shape[1]))
            features = layer(torch.cat([places, finer, coarse], -1), graph)
        return PointFeatures(torch.cat([*levels[0][2 : 3 + bool(self.up)], features], -1), pooled)
