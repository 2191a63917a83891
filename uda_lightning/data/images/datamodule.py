"""Images from class folders or list files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from uda_lightning.data.batches import Domain
from uda_lightning.data.cache import CachedRows, cached_rows, content_hash, sample_stamps
from uda_lightning.data.catalog import Catalog, Sample, scan_folder
from uda_lightning.data.files import FileDataModule
from uda_lightning.data.images.deep import DeepImage, ValueRange, check_range
from uda_lightning.data.images.features import cached_features
from uda_lightning.data.images.preparation import Augmentation, ImagePreparation, preparation_for
from uda_lightning.data.images.readers import IMAGE_SUFFIXES, decode, in_8_bits
from uda_lightning.data.images.survey import measured_range
from uda_lightning.data.list_files import LIST_SUFFIXES, read_list
from uda_lightning.data.needs import InputNeeds
from uda_lightning.data.pairing import ArrayDataset, Items, labels_at
from uda_lightning.data.workers import all_or_errors, attempt_all
from uda_lightning.errors import DataError
from uda_lightning.networks import BackboneOutput


def _check(sample: Sample) -> NDArray:
    """Decode an image now, so that a corrupt one cannot stop a run hours in, and fingerprint it."""
    decode(sample.path, least_side=1)
    return np.array([content_hash(sample.path.read_bytes())], np.uint64)


def _size(sample: Sample) -> tuple[int, int]:
    return decode(sample.path).size


class Images(Dataset):
    def __init__(
        self,
        samples: list[Sample],
        rows: list[int],
        labels: Sequence[int | None] | None,
        preparation: ImagePreparation,
        augmentation: Augmentation,
    ) -> None:
        self.samples, self.rows, self.labels = samples, rows, labels
        self.preparation, self.augmentation = preparation, augmentation

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Tensor | tuple[Tensor, int]:
        row = self.rows[index]
        inputs, labels = self.preparation(self.samples[row].path, self.augmentation), labels_at(self.labels, [row])
        return inputs if labels is None else (inputs, int(labels))


class CachedFeatures(ArrayDataset):
    def __init__(self, features: CachedRows, rows: list[int], labels: Sequence[int | None] | None) -> None:
        self.features, self.rows, self.labels = features, rows, labels

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Sequence[int]) -> Items:
        rows = [self.rows[index] for index in indices]
        features = torch.from_numpy(self.features.rows["features"][rows])
        return features.as_subclass(BackboneOutput), labels_at(self.labels, rows)


class ImageDataModule(FileDataModule):
    """Two sets of images, prepared the way the model's backbone was pretrained.

    With a frozen backbone, batches hold its cached outputs in place of images, and nothing is augmented.

    Args:
        source: Class folders, with or without train, val and test levels, or a list file. May be several.
        target: The same, or a flat folder without labels.
        root: The folder under which a list file's images lie. By default, the list's own folder or the one above.
        image_size: The side of the network's input; the backbone's own by default.
        augmentation: A random crop of 8% to 100% of the area, one of fixed size, or the centre; each with a flip.
        keep_aspect: Resize the shorter side and crop. False squashes the image to a square, as the benchmarks do.
        source_range: The values of black and white in the source's 16-bit and float images; measured by default.
        target_range: The same for the target. Checkpoints store it.

    Example:
        >>> data = ImageDataModule("catalogue/", "webcam/", batch_size=32)
    """

    modality = "images"

    def __init__(
        self,
        source: str | list[str],
        target: str | list[str],
        root: str | None = None,
        image_size: int | None = None,
        augmentation: Augmentation = "crop",
        keep_aspect: bool = True,
        source_range: ValueRange | None = None,
        target_range: ValueRange | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(source, target, **kwargs)
        self.root = None if root is None else Path(root).expanduser()
        self.image_size, self.augmentation, self.keep_aspect = image_size, augmentation, keep_aspect
        self.preparation = ImagePreparation(size=image_size or ImagePreparation.size, keep_aspect=keep_aspect)
        check_range("source_range", source_range)
        check_range("target_range", target_range)
        self.source_range, self.target_range = source_range, target_range
        self._measured_ranges: dict[Domain, ValueRange | None] = {}
        self._built_for: object = None
        self._features: dict[Domain, CachedRows] = {}

    @property
    def preprocessing(self) -> dict[str, Any]:
        return self._preparation_of(Domain.TARGET).settings()

    def value_range(self, domain: Domain) -> ValueRange | None:
        """The values of black and white in the domain's deep images. None if all have 8 bits and none was given."""
        if given := self.source_range if domain is Domain.SOURCE else self.target_range:
            return float(given[0]), float(given[1])
        if domain not in self._measured_ranges:
            self._measured_ranges[domain] = measured_range(self.catalog(domain).samples, f"Measuring the {domain}")
        return self._measured_ranges[domain]

    def image_sizes(self, domain: Domain) -> list[tuple[int, int] | DataError]:
        """Each sample's upright width and height, or why it cannot be read. Every image is decoded for this."""
        return list(attempt_all(_size, self.catalog(domain).samples, f"Reading the {domain}"))

    def _preparation_of(self, domain: Domain) -> ImagePreparation:
        return replace(self.preparation, value_range=self.value_range(domain))

    def serve(self, needs: InputNeeds) -> None:
        super().serve(needs)
        self.preparation = preparation_for(needs.image_preprocessing, self.image_size, self.keep_aspect)
        wanted = self.preparation, needs.frozen_backbone, self.source_range, self.target_range
        if wanted != self._built_for:  # another model than last time
            self._built_for = wanted
            self._splits.clear()
            self._features.clear()

    def prepare_target_as(self, preprocessing: Mapping[str, Any]) -> None:
        self.target_range = self.target_range or preprocessing.get("value_range")

    def scan(self, location: Path, domain: Domain) -> Catalog:
        if location.suffix.lower() in LIST_SUFFIXES and not location.is_dir():
            return read_list(location, IMAGE_SUFFIXES, self.root)
        return scan_folder(location, IMAGE_SUFFIXES)

    def read_sample(self, domain: Domain, sample: Sample) -> NDArray:
        image = decode(sample.path)
        value_range = self.value_range(domain) if isinstance(image, DeepImage) else None
        return np.asarray(self.preparation.resized(in_8_bits(image, value_range), centred=True))

    def content_keys(self, domain: Domain) -> list[int]:
        samples = self.catalog(domain).samples

        def checked(places: list[int]) -> Iterator[NDArray]:
            return all_or_errors(attempt_all(_check, [samples[place] for place in places], f"Checking the {domain}"))

        return cached_rows("checked", sample_stamps(samples), np.dtype(np.uint64), checked).rows.tolist()

    def dataset(self, domain: Domain, rows: list[int], training: bool) -> Dataset:
        samples, labels, preparation = self.catalog(domain).samples, self.labels(domain), self._preparation_of(domain)
        if self.needs.frozen_backbone is not None and domain not in self._features:
            self._features[domain] = cached_features(samples, preparation, self.needs.frozen_backbone, self.device)
        elif training and domain is Domain.SOURCE:
            self.content_keys(domain)
        known = labels if any(labels[row] is not None for row in rows) else None
        if domain in self._features:
            return CachedFeatures(self._features[domain], rows, known)
        return Images(samples, rows, known, preparation, self.augmentation if training else "none")
