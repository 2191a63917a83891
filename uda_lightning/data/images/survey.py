"""Measures the range of a domain's deep images, once."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.cache import cached_rows, sample_stamps
from uda_lightning.data.catalog import Sample
from uda_lightning.data.images.deep import Extent, ValueRange, common_range
from uda_lightning.data.images.readers import deep_extent
from uda_lightning.data.workers import attempt_all


def measured_range(samples: list[Sample], description: str) -> ValueRange | None:
    """None if no image is deep. Unreadable files are left out, so that `inspect` can show the others."""
    samples = [sample for sample in samples if sample.path.exists()]

    def rows(places: list[int]) -> Iterator[NDArray]:
        for extent in attempt_all(deep_extent, [samples[place].path for place in places], description):
            yield np.array(extent if isinstance(extent, Extent) else [np.nan] * len(Extent._fields))

    record = np.dtype([("extent", np.float64, (len(Extent._fields),))])
    extents = cached_rows("extents", sample_stamps(samples), record, rows).rows["extent"]
    deep = [Extent(*row) for row in extents[~np.isnan(extents[:, 0])].tolist()]
    return common_range(deep) if deep else None
