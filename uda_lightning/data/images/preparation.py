"""From a photo to a network's input. Training and prediction share this, and checkpoints record it."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from PIL import Image
from torch import Tensor

from uda_lightning.errors import require

Augmentation = Literal["resized_crop", "crop", "flip", "none"]
MAX_IMAGE_SIZE = 4096


@dataclass(frozen=True)
class ImagePreparation:
    """Resize to `size / crop_share`, crop `size` from the centre, and standardise. The defaults are ImageNet's."""

    kind: ClassVar[str] = "image"

    size: int = 224
    crop_share: float = 0.875
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    keep_aspect: bool = True

    def __post_init__(self) -> None:
        require(8 <= self.size <= MAX_IMAGE_SIZE, f"image_size must be from 8 to {MAX_IMAGE_SIZE}.")
        require(0.25 <= self.crop_share <= 1, "The crop must keep from a quarter to all of the image.")

    def resized(self, image: Image.Image, centred: bool) -> Image.Image:
        from torchvision.transforms import functional

        side = int(self.size / self.crop_share)
        interpolation = functional.InterpolationMode(self.interpolation)
        if self.keep_aspect and max(image.size) > 4 * min(image.size):  # enlarging a thin strip whole could fill memory
            image = functional.center_crop(image, [min(extent, 4 * min(image.size)) for extent in image.size[::-1]])
        image = functional.resize(image, side if self.keep_aspect else [side, side], interpolation)
        return functional.center_crop(image, self.size) if centred else image

    def __call__(self, image: Image.Image, augmentation: Augmentation = "none") -> Tensor:
        from torchvision import transforms
        from torchvision.transforms import functional

        image = self.resized(image, centred=augmentation in ("flip", "none"))
        if augmentation == "resized_crop":
            interpolation = functional.InterpolationMode(self.interpolation)
            image = transforms.RandomResizedCrop(self.size, interpolation=interpolation)(image)
        elif augmentation == "crop":
            image = transforms.RandomCrop(self.size)(image)
        if augmentation != "none" and torch.rand(()) < 0.5:
            image = functional.hflip(image)
        return functional.normalize(functional.to_tensor(image), list(self.mean), list(self.std), inplace=True)
