"""Photos as people have them, as upright 8-bit RGB."""

import warnings
from os import PathLike

import numpy as np
from PIL import Image, ImageOps

from uda_lightning.errors import DataError, reading

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
MAX_PIXELS = 150_000_000
# Pillow chooses a decoder by content, and some of the others start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's own conversion would clip these at 255
        values = np.asarray(image, np.float32)
        full_scale = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255 if values.max() <= 255 else 65535
        image = Image.fromarray((values * (255 / full_scale)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # whatever lies under transparent pixels is not part of the picture
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(path: str | PathLike[str]) -> Image.Image:
    """Decode a whole image. Any failure is a `DataError` that names the file."""
    with reading(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            opened = Image.open(path, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise DataError(f"it has more than the limit of {MAX_PIXELS:,} pixels") from error
        except Image.UnidentifiedImageError as error:
            raise DataError("it is empty, damaged or not an image") from error
        with opened as image:
            if image.width * image.height > MAX_PIXELS:
                raise DataError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
            return as_rgb(ImageOps.exif_transpose(image))
