"""Scenes from files, whose samples are tiles."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.batches import Domain
from uda_lightning.data.cache import cached_rows, key_of
from uda_lightning.data.catalog import Catalog, Sample
from uda_lightning.data.files import FileDataModule
from uda_lightning.data.paired import FOR_CLASSIFICATION, Splits
from uda_lightning.data.points.attributes import ATTRIBUTES, Attribute, check_names
from uda_lightning.data.points.cloud import AUTO
from uda_lightning.data.points.preparation import PointPreparation, UpAxis
from uda_lightning.data.points.readers import NO_POINT_LABELS, scan_clouds
from uda_lightning.data.points.records import CloudSummary
from uda_lightning.data.scenes.dataset import Area, Tiles, cells_of
from uda_lightning.data.scenes.labels import ClassIds, LabelMap, written_ids
from uda_lightning.data.scenes.preparation import FEWEST_TO_JUDGE, ScenePreparation
from uda_lightning.data.scenes.stored import SUMMARY, SURVEY, SceneFile
from uda_lightning.data.workers import all_or_errors, attempt_all
from uda_lightning.errors import DataError, require, some_of

_SURVEYED_FILES = 8
_WATCHED_TILES = 32
_POOLED_POINTS = 1 << 21
_PARALLEL_BYTES = 1 << 26  # of files that are prepared at once; a LAZ takes tens of times its size in memory


def _evenly(items: Any, count: int) -> Any:
    return items[:: -(-len(items) // count) or 1]


class SceneDataModule(FileDataModule):
    """Two sets of scenes with a label for every point: LiDAR sweeps, rooms or survey tiles, in one unit of length.

    A scene is thinned on a grid and cut into overlapping tiles. A test scores every labelled point of the files.

    Args:
        source: A labelled file, or a folder of them, with or without train, val and test levels. May be several.
            Without a val or a test level, a tenth of each scene's area is held out.
        target: The same, with or without labels.
        source_classes: Each class's name and its ids in the source, as `{road: [40, 44], sidewalk: 48}`. Other ids are
            ignored. By default every id is a class.
        target_classes: The same for the target, to score it and to label it in its own ids. With only
            `source_classes`, the target is not scored.
        voxel_size: The grid's step, in the files' unit. By default it suits the sparser domain.
        num_points: The voxels of a tile.
        attributes: Any of intensity, colour and normals. By default, those that both domains have.
        source_up_axis: The stored axis that points up in the source.
        target_up_axis: The same for the target.
        label_column: The labels' field name, or their column counted from 0.
        ignore_label: Without `source_classes`, an id that means "not labelled".
        remove_strays: Drop zero-filled returns and LAS noise. NaN is dropped in any case.
        source_columns: The layout of the source's text, raw .bin and plain arrays, such as x,y,z,r,g,b,label.
        target_columns: The same for the target.

    Example:
        >>> data = SceneDataModule("old.laz", "new/", source_classes={"ground": 2, "building": 6})
    """

    modality, per_point, rotate = "scenes", True, True

    def __init__(
        self,
        source: str | list[str],
        target: str | list[str],
        source_classes: ClassIds | None = None,
        target_classes: ClassIds | None = None,
        voxel_size: float | None = None,
        num_points: int = 2048,
        attributes: list[Attribute] | None = None,
        source_up_axis: UpAxis = "z",
        target_up_axis: UpAxis = "z",
        label_column: int | str = AUTO,
        ignore_label: int | None = None,
        remove_strays: bool = True,
        source_columns: str | None = None,
        target_columns: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(source, target, **kwargs)
        require(not self.target_labels, FOR_CLASSIFICATION)
        require(not self.given_class_names, "For scenes, name the classes with source_classes.")
        require(source_classes or not target_classes, "target_classes needs source_classes, which names the classes.")
        self.source_classes, self.target_classes = source_classes, target_classes
        self.voxel_size, self.attributes = voxel_size, attributes
        self.label_column, self.ignore_label = label_column, ignore_label
        size, names = 1.0 if voxel_size is None else voxel_size, tuple(attributes or ())
        self._readings = {
            Domain.SOURCE: ScenePreparation(size, num_points, source_up_axis, names, remove_strays, source_columns),
            Domain.TARGET: ScenePreparation(size, num_points, target_up_axis, names, remove_strays, target_columns),
        }
        self._summaries: dict[Domain, NDArray] = {}

    def scan(self, location: Path, domain: Domain) -> Catalog:
        return scan_clouds(location, self._readings[domain].columns, has_classes=False)

    def _of_each(self, files: Sequence[SceneFile], work: Callable, dtype: np.dtype, description: str) -> NDArray:
        def rows(places: list[int]) -> Iterator[NDArray]:
            largest = max((files[place].sample.path.stat().st_size for place in places), default=0)
            at_once = _PARALLEL_BYTES // (largest + 1)
            return all_or_errors(attempt_all(work, [files[place] for place in places], description, at_once))

        return cached_rows("scenes", [file.stamp() for file in files], dtype, rows).rows

    def keep_inputs_of(self, preprocessing: Mapping[str, Any]) -> None:
        require(preprocessing.get("kind") == ScenePreparation.kind, "The checkpoint was not trained on scenes.")
        trained = check_names(preprocessing["attributes"])
        given = trained if self.attributes is None else check_names(self.attributes)
        require(given == trained, f"The checkpoint was trained with the attributes {list(trained)}.")
        self.voxel_size, self.attributes = self.voxel_size or preprocessing["voxel_size"], preprocessing["attributes"]

    @cached_property
    def preparations(self) -> dict[Domain, ScenePreparation]:
        """With the voxel size and the attributes settled."""
        surveys = []
        for domain in self.domains if self.voxel_size is None or self.attributes is None else ():
            samples = self.catalog(domain).samples
            some = _evenly([sample for sample in samples if sample.split == "train"] or samples, _SURVEYED_FILES)
            files = [SceneFile(sample, self._readings[domain], self.label_column) for sample in some]
            surveys.append(self._of_each(files, SceneFile.survey, SURVEY, f"Measuring the {domain}"))
        sizes = [np.quantile(one["voxel_size"], 0.5, weights=one["points"], method="inverted_cdf") for one in surveys]
        size = self.voxel_size or float(f"{max(sizes):.2g}")
        judged = [one["has"][one["points"] >= min(FEWEST_TO_JUDGE, one["points"].max())] for one in surveys]
        shared = [name for at, name in enumerate(ATTRIBUTES) if all(has[:, at].all() for has in judged)]
        names = tuple(shared if self.attributes is None else self.attributes)
        return {domain: replace(one, voxel_size=size, attributes=names) for domain, one in self._readings.items()}

    @property
    def num_attributes(self) -> int:  # type: ignore[override]
        return self.preparations[Domain.TARGET].width - 3

    @property
    def pool_limit(self) -> int:  # type: ignore[override]
        return _POOLED_POINTS // self._readings[Domain.TARGET].num_points

    @property
    def preprocessing(self) -> dict[str, Any]:
        written = written_ids(self.label_map(Domain.SOURCE), self.label_map(Domain.TARGET), self.class_names)
        return replace(self.preparations[Domain.TARGET], label_ids=written).settings()

    @cached_property
    def target_fingerprint(self) -> str:
        return key_of(super().target_fingerprint, repr(self.preparations[Domain.TARGET]))

    def files(self, domain: Domain) -> list[SceneFile]:
        return [SceneFile(one, self.preparations[domain], self.label_column) for one in self.catalog(domain).samples]

    def _summary_rows(self, domain: Domain) -> NDArray:
        if domain not in self._summaries:
            files = self.files(domain)
            for file in files:  # a worker knows only of the files that it stores itself
                file.protect()
            self._summaries[domain] = self._of_each(files, SceneFile.store, SUMMARY, f"Preparing the {domain}")
        return self._summaries[domain]

    def summary(self, domain: Domain) -> CloudSummary:
        """What the domain's files hold. This prepares them, so an unreadable one is an error."""
        rows = self._summary_rows(domain)
        return CloudSummary.of(rows, range(len(rows) if domain is Domain.SOURCE or self.target_labelled else 0))

    def content_keys(self, domain: Domain) -> list[int]:
        return self._summary_rows(domain)["identity"].tolist()

    def read_sample(self, domain: Domain, sample: Sample) -> NDArray:
        reading = self._readings[domain]
        return PointPreparation(4096, up_axis=reading.up_axis)(SceneFile(sample, reading, None).read()).points

    @cached_property
    def _found_class_names(self) -> list[str]:
        if self.source_classes:
            return sorted(map(str, self.source_classes))
        self._require_source_labels()
        ids = [str(one) for one in self.summary(Domain.SOURCE).label_counts if one != self.ignore_label]
        if not 2 <= len(ids) <= 255:
            raise DataError(f"The source's points have {len(ids)} different labels. Is label_column the right one?")
        return ids

    def label_map(self, domain: Domain) -> LabelMap:
        names = self.class_names
        if not self.source_classes:
            return LabelMap({name: int(name) for name in names}, names, "class_names")
        ids = self.source_classes if domain is Domain.SOURCE else self.target_classes or {}
        return LabelMap(ids, names, f"{domain}_classes")

    def ignored_points(self, domain: Domain) -> dict[int, int]:
        """How many points have each id that belongs to no class."""
        classes, counts = self.label_map(domain).classes, self.summary(domain).label_counts
        return {one: count for one, count in counts.items() if classes and one not in classes}

    def _require_source_labels(self) -> None:
        if not self._summary_rows(Domain.SOURCE)["id_counts"].any():
            files = some_of(self.catalog(Domain.SOURCE).samples)
            raise DataError(NO_POINT_LABELS.format(files) + " In a scene, a fourth column must be named.")

    def split_rows(self, domain: Domain) -> dict[str, list[int]]:
        splits = super().split_rows(domain)
        if domain is Domain.TARGET:
            return splits
        labelled, samples = np.asarray(self._summary_rows(domain)["id_counts"].any(1)), self.catalog(domain).samples
        if bare := [samples[row] for row in np.flatnonzero(~labelled)]:
            warnings.warn(f"Source files without labels are left out: {some_of(bare)}.", stacklevel=1)
        splits = {name: kept for name, rows in splits.items() if (kept := [row for row in rows if labelled[row]])}
        if "train" not in splits:
            raise DataError(NO_POINT_LABELS.format("the source's training split"))
        return splits

    def labels(self, domain: Domain) -> list[int | None]:
        label_map = self.label_map(domain)
        if domain is Domain.SOURCE:
            self._require_source_labels()
            found = self.summary(domain).label_counts
            if absent := [name for name, ids in label_map.ids.items() if not found.keys() & ids]:
                raise DataError(
                    f"No source point has an id of {some_of(absent)}. Its ids are {some_of(found, 30)}. "
                    "In LAS files, 7 and 18 are removed as noise unless remove_strays is false."
                )
        elif self.source_classes and not self.target_classes and self.summary(domain).label_counts:
            warnings.warn(
                "The target has labels, but is not scored without target_classes. If its ids are the source's, repeat "
                "that map as --data.target_classes.",
                stacklevel=1,
            )
        return [None] * len(self.catalog(domain).samples)

    def holds_out_samples(self, domain: Domain) -> bool:
        return False

    def scored_scenes(self, domain: Domain) -> tuple[list[SceneFile], LabelMap, Area]:
        """The files that a test scores, if they have labels, and which part of them."""
        domain = Domain.TARGET if self.oracle else domain
        rows, files = self.split_rows(domain), self.files(domain)
        split = next(name for name in ("test", *["val"] * (domain is Domain.SOURCE), "train") if name in rows)
        area: Area = "held out" if domain is Domain.SOURCE and split == "train" else "all"
        labelled = [files[row] for row in rows[split] if self._has_labels(domain, [row])]
        return labelled, self.label_map(domain), area

    def _has_labels(self, domain: Domain, rows: list[int]) -> bool:
        found = self._summary_rows(domain)[rows]
        is_mapped = np.isin(found["ids"], list(self.label_map(domain).classes)) & (found["id_counts"] > 0)
        return bool(is_mapped.any()) and (domain is Domain.SOURCE or self.target_labelled)

    def _tiles(self, domain: Domain, rows: list[int], area: Area = "all", most: int | None = None) -> Tiles:
        counts = self._summary_rows(domain)["cells"]
        places = np.array([(row, cell) for row in rows for cell in cells_of(area, int(counts[row]))]).reshape(-1, 2)
        places = places[np.sort(np.random.default_rng(0).permutation(len(places))[:most])]
        return Tiles(
            self.files(domain), places, self.label_map(domain) if self._has_labels(domain, rows) else None, area
        )

    def build_splits(self, domain: Domain) -> Splits:
        rows, is_source = self.split_rows(domain), domain is Domain.SOURCE
        scored = {split: self._tiles(domain, rows[split], most=_WATCHED_TILES) for split in rows.keys() - {"train"}}
        area: Area = "kept" if is_source and not scored else "all"
        # Methods keep a pseudo-label for each point of the target's tiles, so those are limited in number, and fixed.
        pool = self._tiles(domain, rows["train"], area, None if is_source else self.pool_limit)
        if not scored or not is_source:
            scored.setdefault(
                "val", self._tiles(domain, rows["train"], "held out" if is_source else "all", _WATCHED_TILES)
            )
        train = replace(pool, is_augmented=True, wanders=is_source or self.oracle)
        return Splits(train, pool=pool, **{split: tiles for split, tiles in scored.items() if len(tiles)})

    def evaluation_sets(self, stage: Any) -> dict[Domain, Any]:
        sets = super().evaluation_sets(stage)
        target = self.splits(Domain.TARGET)
        return sets | {Domain.TARGET: target.val} if sets[Domain.TARGET] is target.pool else sets
