"""Point clouds from folders, for classification or per-point segmentation."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from uda_lightning.data.batches import IGNORED, Domain
from uda_lightning.data.cache import CachedRows, cached_rows, file_stamp, sample_stamps
from uda_lightning.data.catalog import Catalog, Sample
from uda_lightning.data.classes import are_ids
from uda_lightning.data.files import FileDataModule
from uda_lightning.data.needs import InputNeeds
from uda_lightning.data.paired import FOR_CLASSIFICATION, Splits
from uda_lightning.data.pairing import ArrayDataset, Items, labels_at
from uda_lightning.data.points.array_files import OpenStack
from uda_lightning.data.points.attributes import Attribute
from uda_lightning.data.points.cloud import AUTO
from uda_lightning.data.points.preparation import Normalization, PointPreparation, UpAxis, served_points
from uda_lightning.data.points.readers import NO_POINT_LABELS, scan_clouds, side_files
from uda_lightning.data.points.records import CloudSummary, Labelling, prepare_record, record_type
from uda_lightning.data.workers import all_or_errors, attempt_all
from uda_lightning.errors import DataError, require, some_of

_FEWEST_SCENE_POINTS = 15_000


def augmented(points: Tensor, rotate: bool, jitter: float) -> Tensor:
    """The benchmarks' augmentation of `(..., N, 3)`: a rotation about z, and clipped jitter. Attributes stay."""
    if points.shape[-1] > 3:
        return torch.cat([augmented(points[..., :3], rotate, jitter), points[..., 3:]], -1)
    if rotate:
        angles = 2 * math.pi * torch.rand(points.shape[:-2], dtype=points.dtype)
        cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
        points = points @ torch.stack([cos, sin, zero, -sin, cos, zero, zero, zero, zero + 1], -1).unflatten(-1, (3, 3))
    return torch.randn_like(points).clamp_(-2, 2).mul_(jitter).add_(points) if jitter else points


class PreparedClouds(ArrayDataset):
    """Rows of the cache."""

    def __init__(
        self,
        cache: CachedRows,
        rows: list[int],
        labels: Sequence[int | None] | None = None,
        label_ids: NDArray[np.int64] | None = None,
        rotate: bool = False,
        jitter: float = 0.0,
        has_point_labels: NDArray[np.bool_] | None = None,
        num_points: int | None = None,
    ) -> None:
        self.cache, self.rows, self.labels, self.label_ids = cache, rows, labels, label_ids
        self.rotate, self.jitter, self.has_point_labels = rotate, jitter, has_point_labels
        self.num_points = num_points  # the first so many of each cloud

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Sequence[int]) -> Items:
        rows, records = [self.rows[index] for index in indices], self.cache.rows
        points = augmented(torch.from_numpy(records["points"][rows, : self.num_points]), self.rotate, self.jitter)
        if self.label_ids is None:
            return points, labels_at(self.labels, rows)
        matches = records["labels"][rows, : self.num_points, None] == self.label_ids
        is_labelled = self.has_point_labels is None or self.has_point_labels[rows, None]
        return points, torch.from_numpy(np.where(matches.any(-1) & is_labelled, matches.argmax(-1), IGNORED))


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
        remove_strays: Drop zero-filled returns, LAS noise and far outliers. NaN is dropped in any case.
        source_columns: The layout of the source's text, raw .bin and plain arrays, such as id,x,y,z or x,y,z,label.
        target_columns: The same for the target.
        attributes: Any of intensity, colour and normals, as further inputs. Every file must have them.

    Example:
        >>> data = PointCloudDataModule("cad/", "scans/", num_points=512, target_up_axis="y")
    """

    modality = "points"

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
        self.rotate, self.jitter, self.num_attributes = rotate, jitter, shared.width - 3
        self.per_point, self.label_column, self.ignore_label = per_point, label_column, ignore_label
        require(
            not per_point or are_ids(self.given_class_names or ()),
            "For segmentation, class_names are the label ids that the files use.",
        )
        require(
            str(ignore_label) not in (self.given_class_names or ()), "ignore_label cannot be one of the class_names."
        )
        require(not (per_point and self.target_labels), FOR_CLASSIFICATION)
        self._caches: dict[Domain, CachedRows] = {}
        self._labelled: dict[Domain, NDArray[np.bool_]] = {}
        self._stack = OpenStack()

    @property
    def preprocessing(self) -> dict[str, Any]:
        return self.preparations[Domain.TARGET].settings()

    def scan(self, location: Path, domain: Domain) -> Catalog:
        return scan_clouds(location, self.preparations[domain].columns, has_classes=not self.per_point)

    def preparation(self, domain: Domain, sample: Sample) -> PointPreparation:
        """A preset overrides this where some files of a data set are stored differently."""
        return self.preparations[domain]

    def read_sample(self, domain: Domain, sample: Sample) -> NDArray:
        return prepare_record((sample, self.preparation(domain, sample)), None, self._stack)["points"][:, :3]

    def serve(self, needs: InputNeeds) -> None:
        if needs.dense_source != self.needs.dense_source:
            self._caches.pop(Domain.SOURCE, None)
            self._splits.pop(Domain.SOURCE, None)
        super().serve(needs)

    def _is_dense(self, domain: Domain) -> bool:
        return domain is Domain.SOURCE and self.needs.dense_source

    def _cache(self, domain: Domain) -> CachedRows:
        if domain not in self._caches:
            samples = self.catalog(domain).samples
            preparations = [self.preparation(domain, sample) for sample in samples]
            if self._is_dense(domain):
                preparations = [preparation.dense() for preparation in preparations]
            label_column = self.label_column if self.per_point else None
            settings = {preparation: repr(preparation) for preparation in set(preparations)}
            stamps = [
                f"{stamp}{settings[preparation]}{[*map(file_stamp, side_files(sample.path, label_column))]}"
                for stamp, sample, preparation in zip(sample_stamps(samples), samples, preparations, strict=True)
            ]
            prepare = partial(prepare_record, label_column=label_column, stack=self._stack)

            def records(rows: list[int]) -> Iterator[NDArray]:
                jobs = [(samples[row], preparations[row]) for row in rows]
                return all_or_errors(attempt_all(prepare, jobs, f"Preparing the {domain}"))

            record = record_type(preparations[0].num_points, self.per_point, preparations[0].width)
            with closing(self._stack):
                self._caches[domain] = cached_rows(label_column, stamps, record, records)
        return self._caches[domain]

    def content_keys(self, domain: Domain) -> list[int]:
        return self._cache(domain).rows["key"].tolist()

    def identities(self, domain: Domain) -> list[int]:
        return self._cache(domain).rows["identity"].tolist()

    def summary(self, domain: Domain) -> CloudSummary:
        """What the domain's files hold. This prepares them, so an unreadable one is an error."""
        return CloudSummary.of(self._cache(domain).rows, np.flatnonzero(self._has_point_labels(domain)))

    def _has_point_labels(self, domain: Domain) -> NDArray[np.bool_]:
        """For each sample. A bare fourth column counts only if it looks like labels in every file that has one."""
        if domain not in self._labelled:
            is_wanted = domain is Domain.SOURCE or self.target_labelled
            labelling = self._cache(domain).rows["labelling"] * is_wanted
            is_likely, unlikely = labelling == Labelling.LIKELY, np.flatnonzero(labelling == Labelling.UNLIKELY)
            advice = f"Say what it is with --data.{domain}_columns x,y,z,label or x,y,z,_ ({domain}_columns in Python)."
            if unlikely.size:
                files = some_of((self.catalog(domain).samples[row] for row in unlikely), 3)
                doubt = f"The {domain}'s fourth column is not taken for labels: it does not look like them in {files}."
                if domain is Domain.SOURCE:
                    raise DataError(f"{doubt} {advice}")
                warnings.warn(f"{doubt} {advice}", stacklevel=2)
            elif is_likely.any():
                warnings.warn(
                    f"The {domain}'s fourth column has no name, and is taken for labels. {advice}", stacklevel=2
                )
            self._labelled[domain] = (labelling == Labelling.NAMED) | (is_likely & (unlikely.size == 0))
        return self._labelled[domain]

    def _ids_in(self, domain: Domain) -> set[int]:
        labels = self._cache(domain).rows["labels"]
        ids = {int(label) for row in np.flatnonzero(self._has_point_labels(domain)) for label in np.unique(labels[row])}
        return ids - {self.ignore_label}

    @cached_property
    def _found_class_names(self) -> list[str]:
        if not self.per_point:
            return super()._found_class_names
        self._require_source_labels()
        self._warn_of_scenes()
        ids = sorted(self._ids_in(Domain.SOURCE))
        if not 2 <= len(ids) <= 1000:
            raise DataError(f"The source's points have {len(ids)} different labels. Is label_column the right one?")
        return [str(label) for label in ids]

    def _warn_of_scenes(self) -> None:
        usual, used = int(np.median(self.summary(Domain.SOURCE).points)), self.preparations[Domain.SOURCE].num_points
        if usual >= max(_FEWEST_SCENE_POINTS, 8 * used):
            warnings.warn(
                f"The source's clouds have about {usual:,} points, and a recipe for parts shrinks each to {used:,}. "
                "If they are scenes, such as sweeps, rooms or survey tiles, use scenes.yaml or scenes_cpu.yaml.",
                stacklevel=1,
            )

    def _require_source_labels(self) -> None:
        labelled, samples = self._has_point_labels(Domain.SOURCE), self.catalog(Domain.SOURCE).samples
        if missing := [samples[row] for row in np.flatnonzero(~labelled)]:
            raise DataError(NO_POINT_LABELS.format(some_of(missing)))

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
        cache, labels, label_ids, labelled = self._cache(domain), None, None, None
        if not self.per_point:
            found = self.labels(domain)
            labels = found if any(found[row] is not None for row in rows) else None
        elif (labelled := self._has_point_labels(domain))[rows].any():
            label_ids = np.array([int(name) for name in self.class_names])
        num_points = self.preparations[domain].num_points
        if training and self._is_dense(domain):
            num_points = served_points(cache.rows["sampled_points"], num_points)
        rotate, jitter = bool(self.rotate) and training, self.jitter * training
        return PreparedClouds(cache, rows, labels, label_ids, rotate, jitter, labelled, num_points)

    def build_splits(self, domain: Domain) -> Splits:
        splits = super().build_splits(domain)
        if isinstance(splits.pool, PreparedClouds) and isinstance(splits.train, PreparedClouds):
            splits.pool.num_points = splits.train.num_points  # pools pass through the sensor too
        return splits
