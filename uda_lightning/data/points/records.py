"""What the cache keeps of each cloud."""

from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.cache import content_hash
from uda_lightning.data.catalog import Sample
from uda_lightning.data.points.array_files import OpenStack
from uda_lightning.data.points.cloud import Cloud, LabelColumn
from uda_lightning.data.points.labels import looks_like_labels
from uda_lightning.data.points.preparation import PointPreparation
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.errors import reading

COUNTED_IDS = 256  # in one cloud; the commonest, if it has more


class Labelling(IntEnum):
    NONE = 0
    NAMED = 1
    LIKELY = 2  # a bare fourth column that looks like labels
    UNLIKELY = 3  # a bare fourth column of whole numbers that does not


def summary_fields(has_labels: bool) -> list[tuple]:
    """What is kept of a whole file, be it an object or a scene."""
    return [
        ("identity", np.uint64),
        ("file_points", np.int64),
        ("removed_points", np.int64),
        ("extent", np.float64, (3,)),
        ("ids", np.int64, (COUNTED_IDS * has_labels,)),
        ("id_counts", np.int32, (COUNTED_IDS * has_labels,)),
    ]


def record_type(num_points: int, per_point: bool, width: int = 3) -> np.dtype:
    return np.dtype(
        [
            *summary_fields(per_point),
            ("key", np.uint64),
            ("labelling", np.int64),
            ("sampled_points", np.int64),
            ("points", np.float32, (num_points, width)),
            ("labels", np.int64, (num_points * per_point,)),
        ]
    )


def cloud_identity(cloud: Cloud) -> int:
    """The same for a copy in any format that keeps float32's precision and the points' order."""
    with np.errstate(over="ignore"):
        return content_hash(cloud.points.astype(np.float32).tobytes())


def _labelling(cloud: Cloud, kept: NDArray[np.bool_]) -> Labelling:
    if cloud.labels is None or np.any(np.mod(cloud.labels[kept], 1) != 0):
        return Labelling.NONE
    if not cloud.labels_are_unnamed:
        return Labelling.NAMED
    is_likely = looks_like_labels(cloud.points[kept], cloud.labels[kept])
    return Labelling.LIKELY if is_likely else Labelling.UNLIKELY


def count_ids(labels: NDArray, record: NDArray) -> None:
    ids, counts = np.unique(labels, return_counts=True)
    commonest = np.argsort(-counts)[:COUNTED_IDS]
    record["ids"][: len(commonest)], record["id_counts"][: len(commonest)] = ids[commonest], counts[commonest]


class CloudSummary(NamedTuple):
    """A domain's clouds, with a row for each sample of its catalog."""

    points: NDArray[np.int64]  # in the file, invalid ones included; a mesh's vertices
    removed_points: NDArray[np.int64]
    extents: NDArray[np.float64]  # (n, 3), of the kept points, along the file's axes and in its units
    label_counts: dict[int, int]  # for segmentation, the kept points of all samples that have each id

    @classmethod
    def of(cls, records: NDArray, labelled_rows: Iterable[int]) -> "CloudSummary":
        counts = Counter[int]()
        for row in labelled_rows:
            ids, id_counts = records["ids"][row], records["id_counts"][row]
            counts.update(dict(zip(ids[id_counts > 0].tolist(), id_counts[id_counts > 0].tolist(), strict=True)))
        points, removed, extents = (np.array(records[field]) for field in ("file_points", "removed_points", "extent"))
        return cls(points, removed, extents, dict(sorted(counts.items())))


def prepare_record(job: tuple[Sample, PointPreparation], label_column: LabelColumn, stack: OpenStack) -> NDArray:
    sample, preparation = job
    cloud = read_cloud(sample.path, sample.row, label_column, preparation.columns, stack, bool(preparation.attributes))
    with reading(sample):
        prepared = preparation(cloud)
    record = np.zeros((), record_type(preparation.num_points, label_column is not None, preparation.width))
    record["points"], record["extent"] = prepared.points, prepared.extent
    record["file_points"], record["removed_points"] = prepared.file_points, prepared.removed_points
    record["sampled_points"] = prepared.sampled_points
    record["key"] = content_hash(prepared.points.tobytes(), "big")
    record["identity"] = cloud_identity(cloud)
    record["labelling"] = labelling = _labelling(cloud, prepared.kept)
    if cloud.labels is not None and labelling in (Labelling.NAMED, Labelling.LIKELY):
        record["labels"] = prepared.labels
        count_ids(cloud.labels[prepared.kept], record)
    return record
