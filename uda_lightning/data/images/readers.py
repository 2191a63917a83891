"""Images as people have them: in files, opened by Pillow, or as arrays."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from uda_lightning.data.images.deep import DeepImage, Extent, ValueRange, check_range, common_range
from uda_lightning.data.images.full_depth import (
    TIFF_SIGNATURES,
    pillow_would_lose_values,
    read_at_full_depth,
    read_tiff,
)
from uda_lightning.data.images.limits import TOO_MANY_PIXELS, check_pixel_count
from uda_lightning.errors import DataError, reading

ImageInput = str | PathLike[str] | Image.Image | NDArray
Decoded = Image.Image | DeepImage  # upright, and RGB where it has 8 bits

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
# Pillow chooses a decoder by content, and some of the others start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_UNREAD_FORMATS = {  # by what their first bytes hold
    "HEIC": (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1"),
    "JPEG 2000": (b"\x0cjP  ", b"\xff\x4f\xff\x51"),
    "JPEG XL": (b"\x0cJXL ",),
}


def _has_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _from_pillow(image: Image.Image) -> Decoded:
    if pillow_would_lose_values(image):
        return read_at_full_depth(image)
    image = ImageOps.exif_transpose(image)
    if _has_deep_mode(image):  # Pillow's own conversion would clip these at 255
        return DeepImage(np.asarray(image)[..., None])
    if image.has_transparency_data:  # whatever lies under transparent pixels is not part of the picture
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(array: NDArray) -> Decoded:
    pixels = array[..., None] if array.ndim == 2 else array
    # In deep data a fourth channel is as likely to be infrared as alpha.
    channels = (1, 2, 3, 4) if array.dtype == np.uint8 else (1, 3)
    if array.dtype.kind not in "uif" or pixels.ndim != 3 or pixels.shape[2] not in channels or not array.size:
        raise DataError(
            "an image must be numbers of (height, width) or (height, width, 3), or uint8 with alpha as well, "
            f"not {array.dtype} of {array.shape}"
        )
    if array.dtype != np.uint8:
        return DeepImage(pixels)
    return _from_pillow(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def _why_unreadable(start: bytes) -> str:
    for name, signatures in _UNREAD_FORMATS.items():
        if any(signature in start for signature in signatures):
            return f"it is a {name} image, which is not read; convert it to JPEG or PNG"
    if not start:
        return "it is empty"
    if start.startswith(b"\xff\xd8"):
        return "it is a JPEG whose header is incomplete, or one of more than 8 bits, which is not read"
    return f"it does not start with the whole header of a format that is read ({', '.join(_FORMATS)})"


@contextmanager
def _opened(path: str | PathLike[str]) -> Iterator[Decoded]:
    """Pillow's image, not decoded yet, or the pixels of a TIFF that Pillow cannot open."""
    with reading(path), warnings.catch_warnings(), Path(path).open("rb") as file:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        start = file.read(12)
        image: Decoded
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise DataError(TOO_MANY_PIXELS) from error
        except Image.UnidentifiedImageError as error:
            if not start.startswith(TIFF_SIGNATURES):
                raise DataError(_why_unreadable(start)) from error
            image = read_tiff(file)
        check_pixel_count(image.size[0] * image.size[1])
        yield image


def decode(image: ImageInput, least_side: int | None = None) -> Decoded:
    """An image's pixels. Any failure to read a file is a `DataError` that names it.

    With `least_side`, a JPEG file may come at down to an eighth of its size, which is many times quicker.
    """
    if isinstance(image, Image.Image):
        return _from_pillow(image)
    if not isinstance(image, str | PathLike):
        return _from_array(np.asarray(image))
    with _opened(image) as opened:
        if least_side and isinstance(opened, Image.Image):
            opened.draft(None, (least_side, least_side))
        return opened if isinstance(opened, DeepImage) else _from_pillow(opened)


def deep_extent(path: Path) -> Extent | None:
    """The extent of a deep image's values. An 8-bit image has none, and only its header is read."""
    with _opened(path) as image:
        if isinstance(image, Image.Image) and (_has_deep_mode(image) or pillow_would_lose_values(image)):
            image = _from_pillow(image)
        return image.extent() if isinstance(image, DeepImage) else None


def in_8_bits(image: Decoded, value_range: ValueRange | None) -> Image.Image:
    return image.in_8_bits(value_range or common_range([image.extent()])) if isinstance(image, DeepImage) else image


def read_image(path: str | PathLike[str], value_range: ValueRange | None = None) -> Image.Image:
    """A whole image as upright 8-bit RGB. Any failure is a `DataError` that names the file.

    Args:
        path: The image's file.
        value_range: For a 16-bit or float image, the values of black and white. By default they are measured on this
            image alone, so the brightness of two images cannot be compared.

    Returns:
        A PIL image.
    """
    check_range("value_range", value_range)
    return in_8_bits(decode(path), value_range)
