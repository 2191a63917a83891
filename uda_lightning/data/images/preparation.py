"""From a photo to a network's input. Training and prediction share this, and checkpoints record it."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from uda_lightning.data.images.deep import DeepImage, ValueRange, check_range
from uda_lightning.data.images.readers import ImageInput, decode, in_8_bits
from uda_lightning.errors import require

Augmentation = Literal["resized_crop", "crop", "flip", "none"]
MAX_IMAGE_SIZE = 4096
_FEWEST_LEVELS = 8
_OVERSAMPLING = 1.5  # a large photo is decoded at no less than this many times the size that is needed


@dataclass(frozen=True)
class ImagePreparation:
    """Resize to `size / crop_share`, crop `size` from the centre, and standardise. The defaults are ImageNet's.

    `value_range` gives the values of black and white in 16-bit and float images. It does nothing to 8-bit ones.
    """

    kind: ClassVar[str] = "image"

    size: int = 224
    crop_share: float = 0.875
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    keep_aspect: bool = True
    value_range: ValueRange | None = None

    def __post_init__(self) -> None:
        require(8 <= self.size <= MAX_IMAGE_SIZE, f"image_size must be from 8 to {MAX_IMAGE_SIZE}.")
        require(0.25 <= self.crop_share <= 1, "The crop must keep from a quarter to all of the image.")
        check_range("value_range", self.value_range)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. A range is in it only if there is one."""
        return {"kind": self.kind} | {name: value for name, value in asdict(self).items() if value is not None}

    @cached_property
    def _warned_of(self) -> set[str]:
        return set()

    def _warn_once(self, image: ImageInput, problem: str) -> None:
        if problem not in self._warned_of:
            self._warned_of.add(problem)
            warnings.warn(f"{image if isinstance(image, str | PathLike) else 'An input'} {problem}", stacklevel=4)

    def _picture(self, image: ImageInput) -> Image.Image:
        decoded = decode(image, int(_OVERSAMPLING * self.size / self.crop_share))
        picture = in_8_bits(decoded, self.value_range)
        if not isinstance(decoded, DeepImage):
            return picture
        if self.value_range is None:
            self._warn_once(
                image,
                "has more than 8 bits, but the model stores no range for such images. Each one is scaled by its own "
                "values, so differences in brightness between them may be lost.",
            )
        elif np.ptp(np.asarray(picture)) < _FEWEST_LEVELS and (extent := decoded.extent()).low < extent.high:
            low, high = self.value_range
            self._warn_once(
                image,
                f"is almost blank when {low:g} is black and {high:g} is white, and other images may be too. "
                "Are its values on the same scale as the rest of the domain's?",
            )
        return picture

    def resized(self, image: Image.Image, centred: bool) -> Image.Image:
        from torchvision.transforms import functional

        side = int(self.size / self.crop_share)
        interpolation = functional.InterpolationMode(self.interpolation)
        if self.keep_aspect and max(image.size) > 4 * min(image.size):  # enlarging a thin strip whole could fill memory
            image = functional.center_crop(image, [min(extent, 4 * min(image.size)) for extent in image.size[::-1]])
        image = functional.resize(image, side if self.keep_aspect else [side, side], interpolation)
        return functional.center_crop(image, self.size) if centred else image

    def picture(self, image: ImageInput) -> NDArray:
        """What the network is shown, as 8-bit pixels."""
        return np.asarray(self.resized(self._picture(image), centred=True))

    def __call__(self, image: ImageInput, augmentation: Augmentation = "none") -> Tensor:
        """The network's input for a file, an open PIL image, or an array of `(height, width[, channels])`."""
        from torchvision import transforms
        from torchvision.transforms import functional

        image = self.resized(self._picture(image), centred=augmentation in ("flip", "none"))
        if augmentation == "resized_crop":
            interpolation = functional.InterpolationMode(self.interpolation)
            image = transforms.RandomResizedCrop(self.size, interpolation=interpolation)(image)
        elif augmentation == "crop":
            image = transforms.RandomCrop(self.size)(image)
        if augmentation != "none" and torch.rand(()) < 0.5:
            image = functional.hflip(image)
        return functional.normalize(functional.to_tensor(image), list(self.mean), list(self.std), inplace=True)


def preparation_for(pretraining: Mapping[str, Any], image_size: int | None, keep_aspect: bool) -> ImagePreparation:
    """The way that a backbone was pretrained, with the user's changes."""
    expected = dict(pretraining)
    require(
        not expected.pop("fixed_size", False) or image_size in (None, expected["size"]),
        "This backbone is built for one input size: set image_size in the model's backbone_options instead.",
    )
    preparation = ImagePreparation(**expected, keep_aspect=keep_aspect)
    return replace(preparation, size=image_size or preparation.size)
