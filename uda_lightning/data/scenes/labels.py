"""From a domain's own label ids to the shared classes."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.batches import IGNORED
from uda_lightning.data.points.scanners import LAS_NOISE_CLASSES
from uda_lightning.errors import require, some_of

ClassIds = dict[str, int | list[int]]


class LabelMap:
    """Ids that it does not hold are ignored."""

    def __init__(self, ids: Mapping[str, int | Sequence[int]], class_names: Sequence[str], setting: str) -> None:
        self.ids = {str(name): [own] if isinstance(own, int) else list(own) for name, own in ids.items()}
        strays = [name for name in self.ids if name not in class_names]
        require(not strays, f"{setting} names {some_of(strays)}, but the classes are {some_of(class_names, 20)}.")
        twice = [one for one, uses in Counter(i for own in self.ids.values() for i in set(own)).items() if uses > 1]
        require(not twice, f"{setting} gives the id {some_of(twice)} to two classes.")
        self.classes = {one: class_names.index(name) for name, own in self.ids.items() for one in own}

    def __call__(self, labels: NDArray) -> NDArray[np.int64]:
        classes = np.full(labels.shape, IGNORED)
        for one, place in self.classes.items():
            classes[labels == one] = place
        return classes


def written_ids(source: LabelMap, target: LabelMap, class_names: Sequence[str]) -> tuple[int, ...]:
    """Each class's first id in the target, or else in the source. If the target uses that one otherwise, a free one."""
    taken = {*source.classes, *target.classes, *LAS_NOISE_CLASSES}
    free, written = (one for one in count(2) if one not in taken), []
    for name in class_names:
        if not (own := target.ids.get(name) or [one for one in source.ids[name] if one not in target.classes]):
            own = [next(free)]
            warnings.warn(f"target_classes has no id for {name}, so it is written as {own[0]}.", stacklevel=1)
        written.append(own[0])
    return tuple(written)
