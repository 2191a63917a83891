"""What a domain's files hold, and which of them cannot be read."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from uda_lightning.data.batches import Domain
from uda_lightning.data.catalog import Sample
from uda_lightning.data.files import FileDataModule
from uda_lightning.data.images.datamodule import ImageDataModule
from uda_lightning.data.points.datamodule import PointCloudDataModule
from uda_lightning.data.scenes.datamodule import SceneDataModule
from uda_lightning.data.workers import attempt_all
from uda_lightning.errors import DataError, some_of


class Survey(NamedTuple):
    readable: list[Sample]
    problems: list[str]
    description: str = ""  # the end of a sentence that begins "The source has"
    point_labels: Mapping[Any, int] = {}  # how many points have each id, or class


def _spread(values: Iterable[float], style: str = ",.0f") -> str:
    least, median, most = (format(value, style) for value in np.quantile(list(values), [0, 0.5, 1]))
    return least if least == most else f"{least} to {most} (median {median})"


def _sorted_out(samples: list[Sample], results: Sequence[Any]) -> Survey:
    readable = [sample for sample, result in zip(samples, results, strict=True) if not isinstance(result, DataError)]
    return Survey(readable, [str(result) for result in results if isinstance(result, DataError)])


def _read(sample: Sample, data: FileDataModule, domain: Domain) -> None:
    data.read_sample(domain, sample)


def _read_all(data: FileDataModule, domain: Domain) -> Survey:
    samples, read = data.catalog(domain).samples, partial(_read, data=data, domain=domain)
    return _sorted_out(samples, list(attempt_all(read, samples, f"Reading the {domain}")))


def _survey_clouds(data: PointCloudDataModule | SceneDataModule, domain: Domain) -> Survey:
    try:
        found = data.summary(domain)
    except DataError as error:  # which names only the first few files
        sorted_out = _read_all(data, domain)
        return sorted_out._replace(problems=sorted_out.problems or [str(error)])
    removed = f"{found.removed_points.sum():,} from {np.count_nonzero(found.removed_points):,} of them"
    description = (
        f"{len(found.points):,} cloud{'s' * (len(found.points) != 1)} of {_spread(found.points)} points or vertices, "
        f"whose longest side is {_spread(found.extents.max(1), '.4g')}. Stray and invalid points removed: "
        f"{removed if found.removed_points.any() else 'none'}."
    )
    counts: Mapping[Any, int] = found.label_counts
    if isinstance(data, SceneDataModule):
        thinning = data.preparations[domain]
        description += f" Voxels: {thinning.voxel_size:g}. Attributes: {some_of(thinning.attributes) or 'none'}."
        if data.source_classes:
            ids = data.label_map(domain).ids
            counts = {name: count for name in ids if (count := sum(found.label_counts.get(i, 0) for i in ids[name]))}
            description += f" Ids in no class: {some_of(data.ignored_points(domain), 30) or 'none'}."
    return Survey(data.catalog(domain).samples, [], description, counts)


def _survey_images(data: ImageDataModule, domain: Domain) -> Survey:
    results = data.image_sizes(domain)
    found, sizes = _sorted_out(data.catalog(domain).samples, results), [s for s in results if isinstance(s, tuple)]
    if not sizes:
        return found
    widths, heights = (_spread(side) for side in zip(*sizes, strict=True))
    description = f"{len(sizes):,} readable images, {widths} pixels wide and {heights} high."
    if value_range := data.value_range(domain):
        description += " In its deep images, {:g} is black and {:g} is white.".format(*value_range)
    return found._replace(description=description)


def survey(data: FileDataModule, domain: Domain) -> Survey:
    if isinstance(data, PointCloudDataModule | SceneDataModule):
        return _survey_clouds(data, domain)
    return _survey_images(data, domain) if isinstance(data, ImageDataModule) else _read_all(data, domain)
