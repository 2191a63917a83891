"""Point clouds from folders, for classification or per-point segmentation."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from uda_lightning.data.batches import IGNORED, Domain
from uda_lightning.data.cache import CachedRows, all_or_errors, attempt_all, cached_rows, fingerprint
from uda_lightning.data.catalog import Catalog, Sample, scan_folder
from uda_lightning.data.files import FileDataModule
from uda_lightning.data.points.cloud import AUTO, LabelColumn
from uda_lightning.data.points.preparation import Normalization, PointPreparation, UpAxis
from uda_lightning.data.points.readers import POINT_SUFFIXES, read_cloud, stacked_rows
from uda_lightning.errors import DataError, reading, require, some_of


def _record_type(num_points: int, per_point: bool) -> np.dtype:
    labels = ("labels", np.int64, (num_points if per_point else 0,))
    return np.dtype([("key", np.uint64), ("labelled", np.int64), ("points", np.float32, (num_points, 3)), labels])


def _prepare(job: tuple[Sample, PointPreparation], label_column: LabelColumn) -> NDArray:
    sample, preparation = job
    cloud = read_cloud(sample.path, sample.row, label_column)
    with reading(sample):
        prepared = preparation(cloud)
    record = np.zeros((), _record_type(preparation.num_points, label_column is not None))
    record["points"] = prepared.points
    record["key"] = int.from_bytes(hashlib.blake2b(prepared.points.tobytes(), digest_size=8).digest())
    # A fourth column of fractions is an intensity, not a label.
    if prepared.labels is not None and np.all(np.mod(prepared.labels, 1) == 0):
        record["labelled"], record["labels"] = 1, prepared.labels
    return record


class PreparedClouds(Dataset):
    """Rows of the cache, with the benchmarks' augmentation: a turn about z, and clipped jitter."""

    def __init__(
        self,
        cache: CachedRows,
        rows: list[int],
        labels: Sequence[int | None] | None = None,
        label_ids: NDArray[np.int64] | None = None,
        rotate: bool = False,
        jitter: float = 0.0,
    ) -> None:
        self.cache, self.rows, self.labels, self.label_ids = cache, rows, labels, label_ids
        self.rotate, self.jitter = rotate, jitter

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Tensor | tuple[Tensor, Tensor | int]:
        record = self.cache.rows[self.rows[index]]
        points = torch.from_numpy(record["points"].copy())
        if self.rotate:
            angle = 2 * math.pi * torch.rand(()).item()
            cos, sin = math.cos(angle), math.sin(angle)
            points = points @ torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], dtype=points.dtype)
        if self.jitter:
            points += torch.randn_like(points).clamp_(-2, 2).mul_(self.jitter)
        if self.label_ids is not None:
            matches = record["labels"][:, None] == self.label_ids
            return points, torch.from_numpy(
                np.where(matches.any(1) & bool(record["labelled"]), matches.argmax(1), IGNORED)
            )
        if self.labels is None:
            return points
        label = self.labels[self.rows[index]]
        return points, IGNORED if label is None else label


class PointCloudDataModule(FileDataModule):
    """Two folders of point clouds or meshes, in any mix of formats.

    Args:
        source: Class folders, with or without train, val and test levels, or HDF5 shards. May be several.
        target: The same, or a flat folder without labels.
        num_points: Points a cloud, by farthest-point sampling. Smaller clouds repeat theirs.
        normalize: Centre each cloud and scale it to the unit ball, only centre it, or leave it as stored.
        source_up_axis: The stored axis that points up in the source.
        target_up_axis: The same for the target.
        rotate: Turn training clouds about the up axis at random.
        jitter: The deviation of the noise added to training points.
        per_point: Segmentation: every point has a label, and folders are not classes.
        label_column: For segmentation, the labels' field name, or their column counted from 0.
        ignore_label: For segmentation, an id that means "not labelled".
    """

    def __init__(
        self,
        source: str | list[str],
        target: str | list[str],
        num_points: int = 1024,
        normalize: Normalization = "unit_ball",
        source_up_axis: UpAxis = "z",
        target_up_axis: UpAxis = "z",
        rotate: bool = True,
        jitter: float = 0.01,
        per_point: bool = False,
        label_column: int | str = AUTO,
        ignore_label: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(source, target, **kwargs)
        self.preparations = {
            Domain.SOURCE: PointPreparation(num_points, normalize, source_up_axis),
            Domain.TARGET: PointPreparation(num_points, normalize, target_up_axis),
        }
        self.rotate, self.jitter = rotate, jitter
        self.per_point, self.label_column, self.ignore_label = per_point, label_column, ignore_label
        require(
            not per_point or all(name.lstrip("-").isdigit() for name in self.given_class_names or ()),
            "For segmentation, class_names are the label ids that the files use.",
        )
        require(
            str(ignore_label) not in (self.given_class_names or ()), "ignore_label cannot be one of the class_names."
        )
        self._caches: dict[Domain, CachedRows] = {}

    @property
    def preprocessing(self) -> dict[str, Any]:
        return {"kind": PointPreparation.kind, **asdict(self.preparations[Domain.TARGET])}

    def scan(self, location: Path, domain: Domain) -> Catalog:
        catalog = scan_folder(location, POINT_SUFFIXES, stacked_rows, folders_are_classes=not self.per_point)
        return Catalog([sample._replace(label=None) for sample in catalog.samples]) if self.per_point else catalog

    def preparation(self, domain: Domain, sample: Sample) -> PointPreparation:
        """A preset overrides this where some files of a data set are stored differently."""
        return self.preparations[domain]

    def read_sample(self, domain: Domain, sample: Sample) -> NDArray:
        return _prepare((sample, self.preparation(domain, sample)), None)["points"]

    def _cache(self, domain: Domain) -> CachedRows:
        if domain not in self._caches:
            samples = self.catalog(domain).samples
            preparations = [self.preparation(domain, sample) for sample in samples]
            label_column = self.label_column if self.per_point else None
            key = fingerprint(samples, [label_column, [repr(preparation) for preparation in preparations]])
            prepare, jobs = partial(_prepare, label_column=label_column), list(zip(samples, preparations, strict=True))
            self._caches[domain] = cached_rows(
                key,
                len(samples),
                _record_type(self.preparations[domain].num_points, self.per_point),
                lambda: all_or_errors(attempt_all(prepare, jobs, f"Preparing the {domain}")),
            )
        return self._caches[domain]

    def content_keys(self, domain: Domain) -> list[int]:
        return self._cache(domain).rows["key"].tolist()

    def _ids_in(self, domain: Domain) -> set[int]:
        records = self._cache(domain).rows
        ids = {int(label) for record in records if record["labelled"] for label in np.unique(record["labels"])}
        return ids - {self.ignore_label}

    @cached_property
    def _found_class_names(self) -> list[str]:
        if not self.per_point:
            return super()._found_class_names
        self._require_source_labels()
        ids = sorted(self._ids_in(Domain.SOURCE))
        if not 2 <= len(ids) <= 1000:
            raise DataError(f"The source's points have {len(ids)} different labels. Is label_column the right one?")
        return [str(label) for label in ids]

    def _require_source_labels(self) -> None:
        labelled, samples = self._cache(Domain.SOURCE).rows["labelled"], self.catalog(Domain.SOURCE).samples
        if missing := [samples[row] for row in np.flatnonzero(labelled == 0)]:
            raise DataError(
                f"No whole-number label for each point was found in {some_of(missing)}. "
                "Labels are a fourth column or a field called label or class; set label_column for any other place."
            )

    def labels(self, domain: Domain) -> list[int | None]:
        if not self.per_point:
            return super().labels(domain)
        if domain is Domain.SOURCE:
            self._require_source_labels()
        if domain is Domain.SOURCE or self.target_labelled:
            unknown = sorted(self._ids_in(domain) - set(map(int, self.class_names)))
            if unknown:
                raise DataError(
                    f"The {domain}'s points have labels that are not among {some_of(self.class_names, 12)}: "
                    f"{some_of(unknown)}. Set ignore_label, or set target_labelled to false if these are not labels."
                )
        return [None] * len(self.catalog(domain).samples)

    def dataset(self, domain: Domain, rows: list[int], training: bool) -> Dataset:
        cache, labels, label_ids = self._cache(domain), None, None
        if not self.per_point:
            found = self.labels(domain)
            labels = found if any(found[row] is not None for row in rows) else None
        elif (domain is Domain.SOURCE or self.target_labelled) and cache.rows["labelled"][rows].any():
            label_ids = np.array([int(name) for name in self.class_names])
        return PreparedClouds(cache, rows, labels, label_ids, self.rotate and training, self.jitter * training)
