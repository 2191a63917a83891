"""A recipe's preparation and augmentation, applied to the raw items of Datasets in place of files."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from uda_lightning.data.batches import Domain
from uda_lightning.data.images.datamodule import ImageDataModule
from uda_lightning.data.images.deep import ValueRange
from uda_lightning.data.images.features import features_of
from uda_lightning.data.images.preparation import Augmentation, preparation_for
from uda_lightning.data.needs import InputNeeds
from uda_lightning.data.paired import PairedDataModule, Splits
from uda_lightning.data.pairing import DomainSamples, size_of, split_item, spread_rows
from uda_lightning.data.points.arrays import from_array
from uda_lightning.data.points.attributes import Attribute
from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.points.columns import parse_layout
from uda_lightning.data.points.datamodule import PointCloudDataModule, augmented
from uda_lightning.data.points.preparation import Normalization, PointPreparation, PreparedCloud, UpAxis, served_points
from uda_lightning.errors import DataError, SettingError, reading
from uda_lightning.networks import BackboneOutput
from uda_lightning.terminal import progress_bar


class _Prepared(Dataset):
    def __init__(self, dataset: Dataset, prepare: Callable[[Any, Any], tuple[Tensor, Any]], domain: Domain) -> None:
        self.dataset, self.prepare, self.domain = dataset, prepare, domain

    def __len__(self) -> int:
        return size_of(self.dataset)

    def __getitem__(self, index: int) -> Any:
        inputs, label = split_item(self.dataset[index])
        with reading(f"item {index} of the {self.domain}"):
            inputs, label = self.prepare(inputs, label)
        return inputs if label is None else (inputs, label)


def _prepared(splits: Splits, prepare: Callable[..., tuple[Tensor, Any]], domain: Domain) -> Splits:
    plain = {"val": splits.val, "test": splits.test, "pool": splits.unaugmented}
    return Splits(
        _Prepared(splits.train, partial(prepare, training=True), domain),
        **{name: _Prepared(split, prepare, domain) for name, split in plain.items() if split is not None},
    )


class PointDatasets(PairedDataModule):
    """Datasets of raw clouds of any size, prepared as `PointCloudDataModule` prepares files, with its arguments."""

    modality = "points"

    def __init__(
        self,
        source: Dataset | Splits | None,
        target: Dataset | Splits,
        num_points: int = 1024,
        normalize: Normalization = "unit_ball",
        source_up_axis: UpAxis = "z",
        target_up_axis: UpAxis = "z",
        rotate: bool = True,
        jitter: float = 0.01,
        remove_strays: bool = True,
        source_columns: str | None = None,
        target_columns: str | None = None,
        attributes: list[Attribute] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(source, target, **kwargs)
        shared = PointPreparation(
            num_points, normalize, remove_strays=remove_strays, attributes=tuple(attributes or ())
        )
        self.preparations = shared.for_domains((source_up_axis, target_up_axis), (source_columns, target_columns))
        self.num_attributes = shared.width - 3
        self.rotate, self.jitter = rotate, jitter

    @property
    def preprocessing(self) -> dict[str, Any]:
        return self.preparations[Domain.TARGET].settings()

    def raw_target(self) -> list[tuple[int, NDArray]]:
        dataset = self._given[Domain.TARGET].unaugmented
        return [(index, np.asarray(split_item(dataset[index])[0])) for index in range(size_of(dataset))]

    def build_splits(self, domain: Domain) -> Splits:
        augment = partial(augmented, rotate=bool(self.rotate), jitter=self.jitter)
        raw, preparation = super().build_splits(domain), self.preparations[domain]
        splits = _prepared(raw, partial(_prepare_cloud, preparation=preparation, augment=augment), domain)
        if domain is Domain.TARGET or not self.needs.dense_source:
            return splits
        dense = preparation.dense()
        sizes = [self._prepare(raw.unaugmented, row, dense).sampled_points for row in spread_rows(raw.train, 32)]
        dense = replace(dense, num_points=served_points(np.array(sizes), preparation.num_points))
        for_sensor = _prepared(raw, partial(_prepare_cloud, preparation=dense, augment=augment), domain)
        return replace(splits, train=for_sensor.train, pool=for_sensor.pool)

    @staticmethod
    def _prepare(dataset: Dataset, row: int, preparation: PointPreparation) -> PreparedCloud:
        with reading(f"item {row}"):
            return preparation(_as_cloud(split_item(dataset[row])[0], preparation))

    def serve(self, needs: InputNeeds) -> None:
        if needs.dense_source != self.needs.dense_source:
            self._splits.clear()
        super().serve(needs)


def _as_cloud(points: Any, preparation: PointPreparation) -> Cloud:
    return from_array(np.asarray(points), None, parse_layout(preparation.columns))


def _prepare_cloud(
    points: Any, label: Any, preparation: PointPreparation, augment: Callable[[Tensor], Tensor], training: bool = False
) -> tuple[Tensor, Any]:
    cloud = _as_cloud(points, preparation)
    is_per_point = np.shape(label) == (len(cloud.points),)
    prepared = preparation(replace(cloud, labels=np.asarray(label) if is_per_point else None))
    inputs = torch.from_numpy(prepared.points)
    return augment(inputs) if training else inputs, prepared.labels if is_per_point else label


class ImageDatasets(PairedDataModule):
    """Datasets of images, with the arguments of `ImageDataModule`.

    PIL images and arrays are prepared as files are. Tensors count as prepared already. A frozen backbone's outputs
    are computed once, and held in memory.
    """

    modality = "images"

    def __init__(
        self,
        source: Dataset | Splits | None,
        target: Dataset | Splits,
        image_size: int | None = None,
        augmentation: Augmentation = "crop",
        keep_aspect: bool = True,
        source_range: ValueRange | None = None,
        target_range: ValueRange | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(source, target, **kwargs)
        self.image_size, self.augmentation, self.keep_aspect = image_size, augmentation, keep_aspect
        self.ranges = {Domain.SOURCE: source_range, Domain.TARGET: target_range}
        self.preparation = preparation_for({}, image_size, keep_aspect)

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        if isinstance(split_item(self._given[Domain.TARGET].unaugmented[0])[0], Tensor):
            return None
        return replace(self.preparation, value_range=self.ranges[Domain.TARGET]).settings()

    def serve(self, needs: InputNeeds) -> None:
        if needs != self.needs:
            self._splits.clear()
        super().serve(needs)
        self.preparation = preparation_for(needs.image_preprocessing, self.image_size, self.keep_aspect)

    def build_splits(self, domain: Domain) -> Splits:
        preparation = replace(self.preparation, value_range=self.ranges[domain])
        prepare = partial(_prepare_image, preparation=preparation, augmentation=self.augmentation)
        splits = _prepared(super().build_splits(domain), prepare, domain)
        if self.needs.frozen_backbone is None:
            return splits
        plain = {name: split for name, split in vars(splits).items() if split is not None and name != "train"}
        features: dict[str, Any] = {name: self._features(split, domain) for name, split in plain.items()}
        return Splits(features["pool"], **features)

    def _features(self, dataset: Dataset, domain: Domain) -> list[Any]:
        assert self.needs.frozen_backbone is not None
        samples, labels = DomainSamples(dataset, domain, scored=True), list[Any]()

        def images() -> Iterator[NDArray]:
            with progress_bar(len(samples), "Computing features", delay=1, leave=False) as progress:
                for sample in map(samples.__getitem__, range(len(samples))):
                    labels.append(getattr(sample, "labels", None))
                    progress.update()
                    yield sample.inputs.numpy()

        rows = torch.from_numpy(np.concatenate(list(features_of(images(), self.needs.frozen_backbone, self.device))))
        return [(row.as_subclass(BackboneOutput), label) for row, label in zip(rows, labels, strict=True)]


def _prepare_image(
    image: Any, label: Any, preparation: Callable[..., Tensor], augmentation: Augmentation, training: bool = False
) -> tuple[Tensor, Any]:
    if not isinstance(image, Tensor):
        return preparation(image, augmentation if training else "none"), label
    if not image.is_floating_point():
        raise DataError(f"it is a tensor of {image.dtype}; give a PIL image, an array, or a prepared float tensor")
    return image, label


def for_datasets(kind: type, arguments: dict[str, Any]) -> tuple[type[PairedDataModule], dict[str, Any]]:
    """The class that does for Datasets what `kind` does for files, and those of the arguments that it takes."""
    twins: dict[type, type[PairedDataModule]] = {PointCloudDataModule: PointDatasets, ImageDataModule: ImageDatasets}
    if kind not in twins:
        raise SettingError(f"{kind.__name__} reads its own data. With Datasets, use a recipe such as points.yaml.")
    names = {*inspect.signature(twins[kind]).parameters, *inspect.signature(PairedDataModule).parameters}
    return twins[kind], {name: value for name, value in arguments.items() if name in names - {"source", "target"}}
