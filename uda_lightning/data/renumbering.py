"""Data sets such as `ImageFolder` each number the classes that they happen to have, so two may not agree."""

from typing import Any

import torch
from torch.utils.data import Dataset, Subset

from uda_lightning.data.batches import IGNORED
from uda_lightning.data.pairing import size_of
from uda_lightning.errors import DataError, some_of


def classes_of(dataset: Dataset) -> list[str] | None:
    if isinstance(dataset, Subset):
        return classes_of(dataset.dataset)
    classes = getattr(dataset, "classes", None)
    return [str(name) for name in classes] if isinstance(classes, list | tuple) else None


class _Renumbered(Dataset):
    def __init__(self, dataset: Dataset, numbers: list[int]) -> None:
        self.dataset, self.numbers = dataset, torch.tensor([*numbers, IGNORED])  # the last is for negative labels

    def __len__(self) -> int:
        return size_of(self.dataset)

    def __getitem__(self, index: int) -> Any:
        item = self.dataset[index]
        if not isinstance(item, tuple | list) or len(item) < 2:
            return item
        return item[0], self.numbers[torch.as_tensor(item[1]).long().clamp_min(-1)]


def renumbered(dataset: Dataset, names: list[str] | None, description: str) -> Dataset:
    """The data set with its labels as places in `names`, where it has `classes` of its own."""
    own = classes_of(dataset)
    if names is None or own is None or own == names:
        return dataset
    unknown = [name for name in own if name not in names]
    if len(unknown) == len(own):  # the same classes by other names, or folders that are not classes at all
        return dataset if len(own) == len(names) else _Renumbered(dataset, [IGNORED] * len(own))
    if unknown:
        raise DataError(f"The {description} has classes that are not among {some_of(names, 12)}: {some_of(unknown)}.")
    return _Renumbered(dataset, [names.index(name) for name in own])
