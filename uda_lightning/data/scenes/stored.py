"""Scenes in the cache, a file each, so that any number of them takes the memory of a few."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.cache import cached_array, claim, file_stamp, key_of, use
from uda_lightning.data.catalog import Sample
from uda_lightning.data.points.attributes import ATTRIBUTES, informative
from uda_lightning.data.points.cloud import Cloud, LabelColumn
from uda_lightning.data.points.readers import read_cloud, side_files
from uda_lightning.data.points.records import cloud_identity, count_ids, summary_fields
from uda_lightning.data.scenes.preparation import Scene, ScenePreparation, has_point_labels, natural_voxel_size
from uda_lightning.errors import reading

SURVEY = np.dtype([("points", np.int64), ("voxel_size", np.float64), ("has", np.bool_, (len(ATTRIBUTES),))])
SUMMARY = np.dtype([*summary_fields(has_labels=True), ("cells", np.int64)])


@dataclass(frozen=True)
class SceneFile:
    sample: Sample
    preparation: ScenePreparation
    label_column: LabelColumn

    def stamp(self) -> str:
        files = [self.sample.path, *side_files(self.sample.path, self.label_column)]
        return f"{[file_stamp(file) for file in files]}{self.sample.row}{self.preparation}{self.label_column}"

    def read(self) -> Cloud:
        sample, columns = self.sample, self.preparation.columns
        return read_cloud(sample.path, sample.row, self.label_column, columns, with_attributes=True)

    def survey(self) -> NDArray:
        """What the defaults are chosen from."""
        cloud = self.read()
        with reading(self.sample):
            voxel_size = natural_voxel_size(self.preparation.upright_points(cloud)[1])
        found = informative(cloud.attributes)
        return np.array((len(cloud.points), voxel_size, [name in found for name in ATTRIBUTES]), SURVEY)

    def prepare(self) -> tuple[Cloud, Scene, NDArray[np.int64]]:
        """Also gives each of the file's points its voxel, or -1."""
        cloud = self.read()
        with reading(self.sample):
            return cloud, *self.preparation(cloud)

    def store(self) -> NDArray:
        """Put the scene in the cache, and return its summary."""
        cloud, scene, owners = self.prepare()
        for name, array in scene._asdict().items():
            cached_array(f"{key_of(self.stamp())}-{name}", len(array), array.dtype, [array].copy)
        summary, kept = np.zeros((), SUMMARY), owners >= 0
        summary["identity"], summary["cells"] = cloud_identity(cloud), len(scene.cells)
        summary["file_points"], summary["removed_points"] = len(kept), len(kept) - kept.sum()
        summary["extent"] = [np.ptp(axis[kept]) for axis in cloud.points.T]
        if cloud.labels is not None and has_point_labels(cloud, kept):
            count_ids(cloud.labels[kept], summary)
        return summary

    def protect(self) -> None:
        """From being dropped from the cache by this process or its workers."""
        key = key_of(self.stamp())
        for name in Scene._fields:
            claim(f"{key}-{name}")

    def open(self) -> Scene:
        return _opened(self, key_of(self.stamp()))


@lru_cache(maxsize=48)  # each keeps two files open, and macOS allows 256
def _opened(file: SceneFile, key: str) -> Scene:
    paths = [claim(f"{key}-{name}") for name in Scene._fields]
    if not all(path.exists() for path in paths):  # it made room for others
        file.store()
    return Scene(*(use(path).rows for path in paths))
