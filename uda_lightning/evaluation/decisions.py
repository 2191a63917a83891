"""What a few labels can tell: which of two models is better, and when a model's answers can be trusted."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uda_lightning.evaluation.metrics import Z_95, wilson_interval

Verdict = Literal["better", "worse", "no different", "not enough labels"]
FEWEST_ANSWERED = 10  # an accuracy on fewer says too little to set a threshold by


class Difference(NamedTuple):
    """The second model's accuracy minus the first's, on all of the samples."""

    estimate: float
    interval: tuple[float, float]
    verdict: Verdict


def paired_difference(wins: int, losses: int, checked: int, differing: int, total: int) -> Difference:
    """From `checked` of the `differing` answers, of which only the second model had `wins` right.

    Where two models agree, they are right or wrong together. So only the differing answers count, and the labels may
    be a random sample of those or of everything. The checked part is known exactly. For the rest, this is Bonett and
    Price's (2012) 95% interval, which adds one win and one loss.
    """
    unchecked, known = differing - checked, wins - losses
    win, loss = (wins + 1) / (checked + 2), (losses + 1) / (checked + 2)
    middle = known + unchecked * (win - loss)
    half = Z_95 * math.sqrt((win + loss - (win - loss) ** 2) * unchecked * (unchecked + checked + 2) / (checked + 2))
    low, high = max(known - unchecked, middle - half), min(known + unchecked, middle + half)
    undecided: Verdict = "not enough labels" if unchecked else "no different"
    verdict: Verdict = "better" if low > 0 else "worse" if high < 0 else undecided
    estimate = min(high, max(low, known * differing / checked)) if checked else 0.0
    return Difference(estimate / total, (low / total, high / total), verdict)


def commonest_changes(changes: Iterable[tuple[str, str]]) -> list[dict[str, str | int]]:
    return [{"from": old, "to": new, "count": count} for (old, new), count in Counter(changes).most_common(5)]


class Threshold(NamedTuple):
    """What becomes of labelled samples if the model abstains below `min_confidence`."""

    min_confidence: float
    share_answered: float
    accuracy: float
    interval_95: tuple[float, float]


def thresholds(confidence: NDArray, is_correct: NDArray[np.bool_]) -> list[Threshold]:
    """One for each confidence that occurs, from the lowest. They are rounded down, so that they can be typed."""
    typed = np.floor(np.asarray(confidence, np.float64) * 1e6) / 1e6
    levels, places, counts = np.unique(typed, return_inverse=True, return_counts=True)
    answered, correct = (values[::-1].cumsum()[::-1].tolist() for values in (counts, np.bincount(places, is_correct)))
    return [
        Threshold(level, count / len(typed), hits / count, wilson_interval(int(hits), count))
        for level, count, hits in zip(levels.tolist(), answered, correct, strict=True)
    ]
