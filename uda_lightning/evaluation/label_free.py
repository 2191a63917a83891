"""Scores that need no target label, and the rule by which one of them chooses an epoch."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from uda_lightning.losses import information_loss

_COLLAPSED_SOURCE = 0.8  # of the best source accuracy so far


def label_free_scores(logits: Tensor) -> dict[str, float]:
    """`information` is `H(mean p) - mean H(p)`. `nuclear_norm` is that of the probabilities over its largest value."""
    probabilities = logits.flatten(0, -2).double().softmax(-1)
    count, num_classes = probabilities.shape
    singular_values = torch.linalg.eigvalsh((probabilities.T @ probabilities).nan_to_num()).clamp_min(0).sqrt()
    return {
        "information": -information_loss(logits).item(),
        "nuclear_norm": singular_values.sum().item() / (count * min(count, num_classes)) ** 0.5,
    }


def chosen_validation(history: Sequence[Mapping[str, float]], score: str) -> int:
    """Which validation has the highest score, deciding as a run does: one at a time, without going back.

    Label-free scores can favour a broken model, so one whose source accuracy has collapsed is passed over.
    """
    chosen, best_source = 0, 0.0
    for place, candidate in enumerate(history):
        best_source = max(best_source, candidate.get("source_accuracy", 0.0))
        floor = 0.0 if score.startswith("target_") else _COLLAPSED_SOURCE * best_source
        is_sound, holder_is_sound = (row.get("source_accuracy", 0.0) >= floor for row in (candidate, history[chosen]))
        if is_sound and (not holder_is_sound or candidate[score] > history[chosen][score]):
            chosen = place
    return chosen
