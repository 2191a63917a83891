"""Matches the target's own clusters to the source's classes, with no assumption about their shares.

A class that is absent keeps its source mean, which no target sample is near. A class that is misread as a whole still
has a few samples that it fits best. They draw its mean towards them, and the rest of their cluster follows.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_lightning.estimation.graph import cosines_to_sums, neighbour_graph
from uda_lightning.estimation.space import fit_space
from uda_lightning.losses import cross_entropy

_SHARPNESS, _EDGE_SHARPNESS = 25, 15  # from cosines to logits
_TARGET_WEIGHT = 0.7  # of the cosine to a class's adapted mean, beside that to its source mean
_PRIOR_SAMPLES = 5  # what the source mean counts for in an adapted one
_ROUNDS = 8

_PROBE_WEIGHTS = (0.0, 1.0, 3.0, 10.0)
_LEAST_CONFIDENCE_DROP = 0.03
_TOLERATED_SHARE = 0.25
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 20, 2000
_MOST_SOURCE_ROWS = 20_000


class Matching(NamedTuple):
    probabilities: Tensor  # (n, C)
    is_from_clusters: bool  # False where they were not to be trusted, and a linear probe's answer stands instead


def _with_given(probabilities: Tensor, given: Tensor | None) -> Tensor:
    if given is None:
        return probabilities
    return torch.where(given[:, None] >= 0, given[:, None] == torch.arange(probabilities.shape[1]), probabilities)


class _Clusters:
    def __init__(self, source: Tensor, labels: Tensor, num_classes: int) -> None:
        self.space, self.means = fit_space(source, labels, num_classes)
        self.is_missing = labels.bincount(minlength=num_classes) == 0

    def match(self, features: Tensor, log_prior: Tensor, given: Tensor | None = None) -> Tensor:
        """Probabilities `(n, C)`, by expectation-maximisation on evidence that is spread over the neighbours."""
        target = self.space.directions(features)
        to_source, graph = target @ self.means.T, neighbour_graph(target)
        # Neighbours that surely belong to different classes hardly count, or rare classes would be swallowed.
        roots = (_EDGE_SHARPNESS * to_source).softmax(1).sqrt()
        agreement = torch.stack([(roots * roots[column]).sum(1) for column in graph.neighbours.T], dim=1)
        weights, log_prior = graph.weights(0.05) * agreement**4, log_prior.masked_fill(self.is_missing, -torch.inf)

        def expectation(evidence: Tensor) -> Tensor:
            found = (_SHARPNESS * graph.spread(evidence, weights, own_weight=0.15) + log_prior).softmax(1)
            return _with_given(found, given)

        memberships = expectation(to_source)
        for _ in range(_ROUNDS):
            sums, sizes = memberships.T @ target, memberships.sum(0)[:, None]
            # What the target adds to every class alike. Without it, a large class would gain on a small one.
            unexplained = sums - self.means * (sums * self.means).sum(1, keepdim=True)
            shift = (unexplained / (sizes + 1)).sum(0) / (sizes / (sizes + 1)).sum()
            to_adapted = cosines_to_sums(target, sums + _PRIOR_SAMPLES * (self.means + shift), memberships)
            memberships = expectation(to_source.lerp(to_adapted, _TARGET_WEIGHT))
        return memberships


def linear_probe(features: Tensor, labels: Tensor, num_classes: int) -> Callable[[Tensor], Tensor]:
    """Log-probabilities by logistic regression on unit rows, with every class weighed alike."""
    with torch.inference_mode(False), torch.enable_grad():
        features, labels = F.normalize(features[labels >= 0].clone(), dim=1), labels[labels >= 0].clone()
        centre = features.mean(0)
        scale = 10 / (features - centre).square().sum(1).mean().sqrt().clamp_min(1e-6)
        inputs, weights = (features - centre) * scale, 1 / labels.bincount()[labels]
        matrix = torch.zeros(features.shape[1], num_classes, requires_grad=True)
        bias = torch.zeros(num_classes, requires_grad=True)
        optimizer = torch.optim.LBFGS([matrix, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = (
                cross_entropy(inputs @ matrix + bias, labels, weights / weights.mean()) + 0.005 * matrix.square().sum()
            )
            value.backward()
            return value

        optimizer.step(loss)
    return lambda rows: ((F.normalize(rows, dim=1) - centre) * scale @ matrix.detach() + bias.detach()).log_softmax(1)


def _probe_weight(source: Tensor, labels: Tensor, target: Tensor, num_classes: int) -> float | None:
    """How much a linear probe must count beside the clusters, or None if they should not be used at all.

    Classes need not be clusters: defects on the same kinds of object are not. So both are tried on half of the source.
    The clusters may be worse there only by a part of what the shift seems to cost the probe.
    """
    by_class = labels.argsort(stable=True)
    fitted, held_out = by_class[::2], by_class[1::2]
    held_out = held_out[:: 1 + len(held_out) // _MOST_HELD_OUT]
    if len(held_out) < _FEWEST_HELD_OUT:
        return 1.0
    probe = linear_probe(source[fitted], labels[fitted], num_classes)
    by_probe = probe(source[held_out])
    confidence_drop = by_probe.amax(1).exp().mean() - probe(target).amax(1).exp().mean()
    if confidence_drop < _LEAST_CONFIDENCE_DROP:
        return None

    def accuracy(scores: Tensor) -> Tensor:
        return (scores.argmax(1) == labels[held_out]).float().mean()

    clusters = _Clusters(source[fitted], labels[fitted], num_classes)
    least = accuracy(by_probe) - _TOLERATED_SHARE * confidence_drop
    return next((w for w in _PROBE_WEIGHTS if accuracy(clusters.match(source[held_out], w * by_probe)) >= least), None)


def match_classes(
    source: Tensor, labels: Tensor, target: Tensor, num_classes: int, given: Tensor | None = None
) -> Matching:
    """Class probabilities for a target's features `(n, D)`, from a source's `(m, D)` and its labels `(m,)`.

    `given` `(n,)` has the classes that the user gave for target samples, and is negative for the others.
    """
    rows = (labels >= 0).nonzero()[:, 0]
    if len(rows) > _MOST_SOURCE_ROWS:
        rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_MOST_SOURCE_ROWS]]
    source, labels, target = F.normalize(source[rows], dim=1), labels[rows], F.normalize(target, dim=1)
    weight = _probe_weight(source, labels, target, num_classes)
    by_probe = target.new_zeros(1, num_classes) if weight == 0 else linear_probe(source, labels, num_classes)(target)
    if weight is None:
        return Matching(_with_given(by_probe.exp(), given), is_from_clusters=False)
    return Matching(
        _Clusters(source, labels, num_classes).match(target, weight * by_probe, given), is_from_clusters=True
    )
