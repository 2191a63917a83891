"""Images of more than 8 bits a value, and the range of their values that runs from black to white."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uda_lightning.errors import DataError, require

ValueRange = tuple[float, float]

_FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_OVERSHOOT = 0.05  # resampling and calibration leave values a little outside their scale
_OUTLYING_PIXELS = 0.001
_OUTLYING_IMAGES = 0.01
_FEWEST_IMAGES_WITH_OUTLIERS = 10


class Extent(NamedTuple):
    """An image's values, without and with the few hot and dead pixels at each end."""

    low: float
    high: float
    minimum: float
    maximum: float


@dataclass(frozen=True)
class DeepImage:
    values: NDArray  # (height, width, 1 or 3), NaN where nothing was measured
    opacity: NDArray | None = None  # (height, width, 1), from 0 to 1

    def __post_init__(self) -> None:
        if self.values.dtype.kind == "f" and not np.isfinite(self.values).any():
            raise DataError("all of its pixels are NaN, infinite or marked as no data")

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    def extent(self) -> Extent:
        measured = np.isfinite(self.values)
        if self.opacity is not None and (shown := measured & (self.opacity > 0)).any():
            measured = shown
        values, channels = self.values[measured], self.values.shape[2]
        outliers = min(channels * math.ceil(_OUTLYING_PIXELS * len(values) / channels), (len(values) - 1) // 2)
        values.partition([outliers, -1 - outliers])
        return Extent(*map(float, (values[outliers], values[-1 - outliers], values.min(), values.max())))

    def in_8_bits(self, value_range: ValueRange) -> Image.Image:
        low, high = value_range
        values = self.values.astype(np.result_type(self.values, np.float32))
        levels = np.nan_to_num((values.clip(low, high) - low) * (255 / (high - low)), copy=False)
        if self.opacity is not None:
            levels = 255 + (levels - 255) * self.opacity
        pixels = levels.round().clip(0, 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")


def common_range(extents: Iterable[Extent]) -> ValueRange:
    """One range for images of these extents, in whatever order they come."""
    lows, highs, minima, maxima = (sorted(ends) for ends in zip(*extents, strict=True))
    outliers = math.ceil(_OUTLYING_IMAGES * len(lows)) if len(lows) >= _FEWEST_IMAGES_WITH_OUTLIERS else 0
    low, high = lows[outliers], highs[-1 - outliers]
    if low == high:  # on an even background, the few pixels that stand out are the picture
        low, high = minima[0], maxima[-1]
    for scale in _FULL_SCALES:
        fits = -_OVERSHOOT * scale <= low and high <= (1 + _OVERSHOOT) * scale
        # Pictures that fill a usual scale are not stretched, so that they equal their 8-bit versions.
        if fits and (high - low >= scale / 2 or high == low):
            return 0.0, float(scale)
    return low, high if low < high else low + max(1.0, abs(low))


def check_range(name: str, value_range: ValueRange | None) -> None:
    require(
        value_range is None or (len(value_range) == 2 and -math.inf < value_range[0] < value_range[1] < math.inf),
        f"{name} must be two numbers: the value of black, and the higher value of white.",
    )
