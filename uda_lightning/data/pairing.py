"""Draws source and target samples together, in an order and with randomness that depend only on seed and epoch.

That is what makes a resumed run, or one with any number of loader workers, equal to an unbroken one.
"""

import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler, Subset, default_collate

from uda_lightning.data.batches import (
    IGNORED,
    Domain,
    LabelledPairedBatch,
    PairedBatch,
    ScoredTargetBatch,
    SourceBatch,
    TargetBatch,
)
from uda_lightning.errors import DataError, some_of

Draw = tuple[int, int, int]  # source index, target index, seed
Items = tuple[Tensor, Tensor | None]  # inputs and labels, stacked


class ArrayDataset(Dataset):
    """One of our own, whose items lie in an array, and so are read and augmented a whole batch at a time."""

    def take(self, indices: Sequence[int]) -> Items:
        """It draws from torch's generator only."""
        raise NotImplementedError

    def __getitem__(self, index: int) -> Any:
        inputs, labels = self.take([index])
        return inputs[0] if labels is None else (inputs[0], labels[0] if labels.ndim > 1 else int(labels))


def labels_at(labels: Sequence[int | None] | None, rows: Sequence[int]) -> Tensor | None:
    return None if labels is None else torch.tensor([IGNORED if labels[row] is None else labels[row] for row in rows])


def _batch_reader(dataset: Dataset) -> Callable[[Sequence[int]], Items] | None:
    if type(dataset) is Subset and (take := _batch_reader(dataset.dataset)):
        return lambda indices: take([dataset.indices[index] for index in indices])
    return dataset.take if isinstance(dataset, ArrayDataset) else None


def size_of(dataset: Dataset) -> int:
    return len(dataset)  # type: ignore[arg-type]


def _seed_generators(seed: int) -> None:
    """Seed everything that a user's transform may draw from."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _keeping_generators() -> Iterator[None]:
    """Left seeded by us, the generators would make whatever follows, even the next run, the same every time."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        random.setstate(states[2])


def _as_input(value: Any) -> Tensor:
    if not isinstance(value, Tensor | np.ndarray):
        raise DataError(
            f"A data set must give tensors or arrays as inputs, not {type(value).__name__}. "
            "Give it a transform that converts them."
        )
    tensor = torch.as_tensor(value)
    return tensor.to(torch.get_default_dtype()) if tensor.dtype == torch.float64 else tensor


def _as_label(value: Any) -> Tensor:
    if isinstance(value, str):
        raise DataError(f"A label is the text {value!r}. Give the data class_names, which say what its number is.")
    label = torch.as_tensor(value)
    if label.is_floating_point() and not torch.equal(label, label.round()):
        raise DataError("A label is not a whole number. For soft labels, give `label.argmax()`.")
    return label.long().squeeze()


def split_item(item: Any) -> tuple[Any, Any]:
    """An item is `input`, `(input,)` or `(input, label)`."""
    if isinstance(item, Mapping):
        raise DataError(
            f"A data set must give (input, label) pairs, not a dict of {some_of(item)}. Wrap it in a Dataset whose "
            "__getitem__ returns those two values."
        )
    return (item[0], item[1] if len(item) > 1 else None) if isinstance(item, tuple | list) else (item, None)


def _unpack(item: Any) -> tuple[Tensor, Any]:
    inputs, label = split_item(item)
    return _as_input(inputs), label


def _required(label: Any, index: int) -> Any:
    if label is None:
        raise DataError(f"Source item {index} has no label: the source must give (input, label) pairs.")
    return label


def _source_sample(dataset: Dataset, index: int, extra_views: int = 0) -> SourceBatch:
    inputs, label = _unpack(dataset[index])
    label = _required(label, index)
    views = tuple(_unpack(dataset[index])[0] for _ in range(extra_views))
    return SourceBatch(inputs, _as_label(label), torch.tensor(index), views)


def _target_sample(dataset: Dataset, index: int, extra_views: int = 0) -> TargetBatch:
    inputs, *views = (_unpack(dataset[index])[0] for _ in range(1 + extra_views))
    return TargetBatch(inputs, torch.tensor(index), tuple(views))


def collate(samples: Sequence[Any]) -> Any:
    if hasattr(samples, "_fields"):  # it was read as a batch
        return samples
    first = samples[0]
    if isinstance(first, PairedBatch | LabelledPairedBatch):
        return type(first)(*map(collate, zip(*samples, strict=True)))
    if len({type(sample) for sample in samples}) > 1:
        raise DataError("Some target items have a label and others have none.")
    shapes = {tuple(sample.inputs.shape) for sample in samples}
    if len(shapes) > 1:
        raise DataError(f"Inputs of one domain must have one shape, but a batch has {sorted(shapes)[:3]}.")
    batch = default_collate(list(samples))
    values = batch.inputs.as_subclass(Tensor)
    if not values.sum().isfinite() and not values.isfinite().all():  # the sum is quick, but could overflow
        domain = Domain.SOURCE if isinstance(batch, SourceBatch) else Domain.TARGET
        spoilt = [int(sample.indices) for sample in samples if not sample.inputs.isfinite().all()]
        raise DataError(
            f"The {domain}'s item {some_of(spoilt)} holds NaN or infinity, which would spoil the weights. "
            "Leave it out, or fill the gaps, for instance with torch.nan_to_num."
        )
    return batch


class PairedSamples(Dataset):
    """With `given`, the classes of some of the target's rows, each pair is joined by one of those samples."""

    def __init__(
        self, source: Dataset, target: Dataset, extra_views: int = 0, given: Mapping[int, int] | None = None
    ) -> None:
        self.source, self.target, self.extra_views = source, target, extra_views
        self.given = list((given or {}).items())

    def __getitems__(self, draws: list[Draw]) -> Any:
        """What `collate` takes."""
        of_source, of_target = _batch_reader(self.source), _batch_reader(self.target)
        if of_source is None or of_target is None:
            with _keeping_generators():
                return [self._pair(draw) for draw in draws]
        sources, targets, seeds = zip(*draws, strict=True)
        with seeded(seeds[0]):
            (inputs, labels), *views = (of_source(sources) for _ in range(1 + self.extra_views))
            labels = _required(labels, sources[0])
            source = SourceBatch(inputs, labels, torch.tensor(sources), tuple(view for view, _ in views))
            inputs, *others = (of_target(targets)[0] for _ in range(1 + self.extra_views))
            target = TargetBatch(inputs, torch.tensor(targets), tuple(others))
            if not self.given:
                return PairedBatch(source, target)
            rows, given = zip(*(self.given[seed % len(self.given)] for seed in seeds), strict=True)
            labelled = SourceBatch(of_target(rows)[0], torch.tensor(given), torch.tensor(rows))
            return LabelledPairedBatch(source, target, labelled)

    def _pair(self, draw: Draw) -> PairedBatch | LabelledPairedBatch:
        source_index, target_index, seed = draw
        _seed_generators(seed)
        source = _source_sample(self.source, source_index, self.extra_views)
        target = _target_sample(self.target, target_index, self.extra_views)
        if not self.given:
            return PairedBatch(source, target)
        row, label = self.given[seed % len(self.given)]
        labelled = SourceBatch(_unpack(self.target[row])[0], torch.tensor(label), torch.tensor(row))
        return LabelledPairedBatch(source, target, labelled)


class Unscored(Dataset):
    """A data set in which some rows' labels count in no score."""

    def __init__(self, dataset: Dataset, rows: Collection[int]) -> None:
        self.dataset, self.rows = dataset, rows

    def __len__(self) -> int:
        return size_of(self.dataset)

    def __getitem__(self, index: int) -> Any:
        inputs, label = split_item(self.dataset[index])
        return inputs if label is None else (inputs, IGNORED if index in self.rows else label)


class DomainSamples(Dataset):
    """One domain in order, for pools and evaluation. Target labels are passed on only when `scored`."""

    def __init__(self, dataset: Dataset, domain: Domain, scored: bool = False) -> None:
        self.dataset, self.domain, self.scored = dataset, domain, scored

    def __len__(self) -> int:
        return size_of(self.dataset)

    def __getitems__(self, indices: list[int]) -> Any:
        """What `collate` takes."""
        if (take := _batch_reader(self.dataset)) is None:
            with _keeping_generators():
                return [self._sample(index) for index in indices]
        with seeded(indices[0]):
            (inputs, labels), places = take(indices), torch.tensor(indices)
        if self.domain is Domain.SOURCE:
            return SourceBatch(inputs, _required(labels, indices[0]), places)
        if self.scored and labels is not None:
            return ScoredTargetBatch(inputs, labels, places)
        return TargetBatch(inputs, places)

    def __getitem__(self, index: int) -> SourceBatch | TargetBatch | ScoredTargetBatch:
        with _keeping_generators():
            return self._sample(index)

    def _sample(self, index: int) -> SourceBatch | TargetBatch | ScoredTargetBatch:
        _seed_generators(index)
        if self.domain is Domain.SOURCE:
            return _source_sample(self.dataset, index)
        inputs, label = _unpack(self.dataset[index])
        if self.scored and label is not None:
            return ScoredTargetBatch(inputs, _as_label(label), torch.tensor(index))
        return TargetBatch(inputs, torch.tensor(index))


def random_rows(dataset: Dataset, count: int) -> list[int]:
    """The same every time."""
    return np.random.default_rng(0).permutation(size_of(dataset))[:count].tolist()


def some_inputs(dataset: Dataset, count: int) -> Tensor:
    return collate(DomainSamples(dataset, Domain.TARGET).__getitems__(random_rows(dataset, count))).inputs


def spread_rows(dataset: Dataset, count: int) -> list[int]:
    return np.unique(np.linspace(0, size_of(dataset) - 1, count).astype(int)).tolist() if size_of(dataset) else []


def spread_samples(dataset: Dataset, domain: Domain, count: int) -> list[Any]:
    """A few samples from all over a data set, with any labels, for a look at it."""
    samples = DomainSamples(dataset, domain, scored=True)
    return [samples[row] for row in spread_rows(dataset, count)]


class PairSampler(DistributedSampler):
    """Each domain is an endless stream of fresh permutations, of which an epoch takes the next stretch.

    It subclasses `DistributedSampler` so that Lightning leaves it alone. It asks for the epoch instead of being told,
    because Lightning starts the first iterator of a resumed run before it calls `set_epoch`.
    """

    def __init__(
        self, sizes: tuple[int, int], draws: int, seed: int, epoch: Callable[[], int], rank: int, world_size: int
    ) -> None:
        self.sizes, self.num_samples, self.seed, self.current_epoch = sizes, draws, seed, epoch
        self.rank, self.num_replicas = rank, world_size

    def _stretch(self, stream: int, start: int, length: int) -> np.ndarray:
        size = self.sizes[stream]
        cycles = range(start // size, (start + length - 1) // size + 1)
        order = np.concatenate(
            [np.random.default_rng([self.seed, stream, cycle]).permutation(size) for cycle in cycles]
        )
        return order[start % size :][:length]

    def __iter__(self) -> Iterator[Draw]:
        epoch, length = self.current_epoch(), self.num_samples * self.num_replicas
        columns = [self._stretch(stream, epoch * length, length) for stream in (0, 1)]
        columns.append(np.random.default_rng([self.seed, 2, epoch]).integers(2**62, size=length))
        yield from zip(*(column[self.rank :: self.num_replicas].tolist() for column in columns), strict=True)
