"""How unlike every source class a sample is, and which of a target's samples belong to none."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning import ops
from uda_lightning.estimation.graph import cosines_to_sums, neighbour_graph
from uda_lightning.estimation.space import Space, fit_space
from uda_lightning.networks.state import class_means

_CORE_SHARE, _FEWEST_IN_CORE = 0.3, 3  # of an average class
_TIGHT_MODES = 0.8  # of the usual cosine between neighbours
_SAMPLES_PER_REGION, _MOST_REGIONS = 6, 1024
# Hard samples of known classes lie between these. So the threshold is the strict one unless there is evidence of
# unknown classes: a share of the target that is clearly unknown.
_STRICT_THRESHOLD, _LENIENT_THRESHOLD = 0.5, 0.2
_CLEARLY_UNKNOWN, _USUAL_SHARE, _TELLING_SHARE = 0.58, 0.03, 0.06
# A backbone that has seen only the source puts everything near one of its classes, so that evidence never comes.
_NARROW_THRESHOLD = 0.25
_USUAL_QUANTILE = 0.95


@dataclass(frozen=True)
class Novelty:
    """What a checkpoint keeps in order to judge features. It holds means of samples, and no sample.

    Without regions, novelty is 1 minus the cosine to the nearest class mean. With them, a sample that lies in a region
    of the target takes that region's novelty, which was found with the help of the target's own structure.
    """

    space: Space
    means: Tensor  # (C, D)
    regions: Tensor | None = None  # (R, D)
    region_novelty: Tensor | None = None  # (R,)
    region_reach: Tensor | None = None  # (R,), the usual cosine between neighbours there
    threshold: float | None = None  # above which a sample is unknown
    usual: float | None = None  # which few samples of the run's own source and target exceed

    def __call__(self, features: Tensor) -> Tensor:
        """One score for each sample of `(n, D)`. For `(n, N, D)` it is the mean over the points."""
        directions = self.space.directions(features.detach().float().cpu())
        to_class = (directions @ self.means.T).amax(-1)
        if self.regions is None or self.region_novelty is None or self.region_reach is None:
            return (1 - to_class).view(len(features), -1).mean(1)
        to_region, region = (directions @ self.regions.T).max(1)
        reach = self.region_reach[region]
        is_within = (2 * to_region / reach - 1).clamp(0, 1)
        return (1 - to_class / reach).lerp(self.region_novelty[region], is_within)

    def is_unknown(self, scores: Tensor) -> Tensor:
        return scores > (torch.inf if self.threshold is None else self.threshold)

    def state(self) -> dict[str, Any]:
        return vars(self) | {"space": self.space._asdict()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Novelty":
        return replace(cls(**state), space=Space(**state["space"]))


def summarise_source(features: Tensor, labels: Tensor, num_classes: int, target: Tensor | None = None) -> Novelty:
    """Some `target` samples tell what novelty is usual. For segmentation they keep their points' dimension."""
    space, means = fit_space(features, labels, num_classes, whiten=False)
    novelty = Novelty(space, means[means.any(1)])
    if target is None:
        return novelty
    seen = [target] if target.ndim == 3 else [features[labels >= 0], target]
    return replace(novelty, usual=max(novelty(rows).quantile(_USUAL_QUANTILE).item() for rows in seen))


def _k_means(directions: Tensor, count: int) -> Tensor:
    """Each unit row's cluster `(n,)`, numbered without gaps."""
    centres = directions[torch.randperm(len(directions), generator=torch.Generator().manual_seed(0))[:count]]
    for _ in range(10):
        nearest = torch.cat([(block @ centres.T).argmax(1) for block in directions.split(1 << 14)])
        centres = _centres(directions, nearest)
    return nearest.unique(return_inverse=True)[1]


def _centres(directions: Tensor, clusters: Tensor) -> Tensor:
    return F.normalize(class_means(directions, clusters, int(clusters.max()) + 1)[0], dim=1)


def _modes(members: Tensor) -> Tensor:
    """Each member's mode, among the fewest that describe a source class. It may hold several kinds of thing."""
    reach, count = neighbour_graph(members).cosines.mean(), 1
    while True:
        modes = _k_means(members, count)
        is_enough = (members @ _centres(members, modes).T).amax(1).mean() >= _TIGHT_MODES * reach
        if is_enough or count * _SAMPLES_PER_REGION > len(members):
            return modes
        count += 1 + count // 4


def find_unknown(source: Tensor, labels: Tensor, target: Tensor, matched: Tensor, is_pretrained: bool) -> Novelty:
    """A summary with a threshold, given the known class `(n,)` that fits each target sample best.

    A class's core is those of its target samples that are most like the source. A sample of an unknown class is much
    nearer its own neighbours than it is to the source, or to the core of the class that it was matched with. A known
    class that the shift has moved far is not mistaken for one, since its core has moved with it.
    """
    space, _ = fit_space(source, labels, int(labels.max()) + 1)
    unwhitened = Space(space.common).directions(source)  # whitening would hide a class's modes
    source, directions = space.directions(source), space.directions(target)
    graph = neighbour_graph(directions)

    def spread(values: Tensor) -> Tensor:
        return graph.spread(values, graph.weights(0.3), own_weight=0.05)

    by_class = {
        label: _centres(source[labels == label], _modes(unwhitened[labels == label]))
        for label in labels[labels >= 0].unique().tolist()
    }
    modes = torch.cat(list(by_class.values()))
    is_elsewhere = matched[:, None] != torch.tensor([label for label, own in by_class.items() for _ in own])
    likeness, mode = spread(directions @ modes.T).masked_fill(is_elsewhere, -torch.inf).max(1, keepdim=True)
    candidates = torch.full(is_elsewhere.shape, -torch.inf).scatter(1, mode, likeness)
    size = min(len(target), max(_FEWEST_IN_CORE, int(_CORE_SHARE * len(target) / len(modes))))
    best, rows = candidates.topk(size, dim=0)
    core = torch.zeros_like(candidates).scatter(0, rows, best.isfinite().float())
    cores = core.T @ directions + modes
    to_core = spread(cosines_to_sums(directions, cores, core)).masked_fill(is_elsewhere, -1).amax(1, keepdim=True)
    to_source = torch.cat(
        [
            ops.linear(block, source).topk(min(5, len(source))).values.mean(1, keepdim=True)
            for block in directions.split(1024)
        ]
    )
    to_core = to_core.maximum(spread(to_source))
    reach = spread(graph.cosines.mean(1, keepdim=True)).clamp_min(0.05)

    region = _k_means(directions, min(_MOST_REGIONS, 1 + len(target) // _SAMPLES_PER_REGION))
    averages = class_means(torch.cat([1 - to_core / reach, reach, directions], dim=1), region, int(region.max()) + 1)[0]
    summary = Novelty(
        space,
        means=F.normalize(cores, dim=1),
        regions=F.normalize(averages[:, 2:], dim=1),
        region_novelty=averages[:, 0].clone(),
        region_reach=averages[:, 1].clone(),
    )
    if not is_pretrained:
        return replace(summary, threshold=_NARROW_THRESHOLD)
    share = (summary(target) > _CLEARLY_UNKNOWN).float().mean().item()
    evidence = min(1.0, max(0.0, (share - _USUAL_SHARE) / (_TELLING_SHARE - _USUAL_SHARE)))
    return replace(summary, threshold=_STRICT_THRESHOLD + evidence * (_LENIENT_THRESHOLD - _STRICT_THRESHOLD))
