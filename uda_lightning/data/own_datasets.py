"""A user's own Datasets: what they must be, and how their classes are matched.

Data sets such as `ImageFolder` each number the classes that they happen to have, so two may not agree.
"""

from collections.abc import Sized
from typing import Any

import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset

from uda_lightning.data.batches import IGNORED
from uda_lightning.data.pairing import size_of
from uda_lightning.errors import DataError, some_of


def require_dataset(dataset: object, description: str) -> None:
    if isinstance(dataset, DataLoader):
        raise DataError(f"The {description} is a DataLoader. Give its `.dataset`, and the batch size as batch_size.")
    if isinstance(dataset, IterableDataset) or not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")):
        raise DataError(f"The {description} must have a length and be indexed by number, as a map-style Dataset is.")
    if isinstance(dataset, str):
        raise DataError(f"The {description} is a path. PointCloudDataModule and ImageDataModule read folders.")


def classes_of(dataset: Dataset) -> list[str] | None:
    """The names that a data set lists, or that the parts of a joined one do."""
    classes = getattr(dataset, "classes", None)
    if isinstance(classes, list | tuple):
        return [str(name) for name in classes]
    if isinstance(dataset, Subset):
        return classes_of(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return list(dict.fromkeys(name for part in dataset.datasets for name in classes_of(part) or ())) or None
    return None


class Renumbered(Dataset):
    """Gives each label its place among the model's classes, which `numbers` has by name. Others get `unknown`."""

    def __init__(self, dataset: Dataset, numbers: dict[str, int], own: list[str] | None, unknown: int | None) -> None:
        self.dataset, self.numbers, self.unknown = dataset, numbers, unknown
        # The last is for negative labels.
        self.by_number = None if own is None else torch.tensor([*(numbers.get(name, unknown) for name in own), IGNORED])

    def __len__(self) -> int:
        return size_of(self.dataset)

    def __getitem__(self, index: int) -> Any:
        item = self.dataset[index]
        if not isinstance(item, tuple | list) or len(item) < 2:
            return item
        if isinstance(item[1], str):
            if item[1] not in self.numbers and self.unknown is None:
                raise DataError(f"Item {index} has the class {item[1]!r}, not one of {some_of(self.numbers, 12)}.")
            return item[0], self.numbers.get(item[1], self.unknown)
        if self.by_number is None:
            return item
        return item[0], self.by_number[torch.as_tensor(item[1]).long().clamp_min(-1)]


def _apply(dataset: Dataset, numbers: dict[str, int], unknown: int | None) -> Dataset:
    if isinstance(dataset, ConcatDataset):
        return ConcatDataset([_apply(part, numbers, unknown) for part in dataset.datasets])
    if type(dataset) is Subset:
        return Subset(_apply(dataset.dataset, numbers, unknown), dataset.indices)
    return Renumbered(dataset, numbers, classes_of(dataset), unknown)


def renumbered(dataset: Dataset, names: list[str] | None, description: str, allows_unknown: bool = False) -> Dataset:
    """The data set with its labels as places in `names`, where it has `classes` of its own or labels that are names."""
    if names is None:
        return dataset
    own, numbers = classes_of(dataset) or [], {name: place for place, name in enumerate(names)}
    unknown = [name for name in own if name not in numbers]
    if unknown and len(unknown) == len(own):  # the same classes by other names, or folders that are not classes at all
        numbers = {name: place if len(own) == len(names) else IGNORED for place, name in enumerate(own)}
    elif unknown and not allows_unknown:
        raise DataError(
            f"The {description} has classes that are not among {some_of(names, 12)}: {some_of(unknown)}. "
            "If the target holds new classes, set unknown_classes."
        )
    return _apply(dataset, numbers, len(names) if allows_unknown else None)
