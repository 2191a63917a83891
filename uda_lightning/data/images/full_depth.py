"""Decodes what Pillow cuts to 8 bits or cannot open: 16-bit colour PNG and PPM, and deep or multi-band TIFF."""

import logging
from io import BytesIO
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from uda_lightning.data.images.deep import DeepImage
from uda_lightning.data.images.limits import check_pixel_count
from uda_lightning.errors import DataError

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2
_WEBP_COMPRESSION = 50001
_GDAL_NO_DATA = 42113

# Pillow logs an error for a TIFF of many bands, which Python would print beside our own message.
logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())


def _upright(pixels: NDArray, orientation: int) -> NDArray:
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _colours_of(page: Any) -> int:
    """How many of a TIFF's first bands make its picture. A page that holds no picture is refused for what it is."""
    import tifffile

    bands = page.samplesperpixel
    check_pixel_count(page.imagewidth * page.imagelength * max(4, bands) // 4)
    if page.dtype is None or page.dtype.kind == "c":
        raise DataError(f"it is a TIFF of complex or unusual {page.bitspersample}-bit samples; save it as float32")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise DataError(f"it is a TIFF with a compression that is not read ({name}); save it with LZW or Deflate")
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        name = getattr(page.photometric, "name", page.photometric)
        raise DataError(f"it is a TIFF in a colour space that is not read ({name}); save it as grey or RGB")
    if page.imagedepth > 1:
        raise DataError(f"it is a TIFF volume of {page.imagedepth} slices; save each slice as an image")
    colours = 3 if page.photometric == _RGB else bands - (_alpha_of(page, bands - 1) is not None)
    if colours not in (1, 3):
        raise DataError(f"it is a TIFF of {bands} bands, and a network takes one or three; save the bands to use")
    return colours


def _alpha_of(page: Any, band: int) -> int | None:
    """The kind of alpha that a band holds, if any. A TIFF describes only its last bands."""
    kinds = dict(enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples)))
    return kinds[band] if kinds.get(band) in (_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA) else None


def read_tiff(file: IO[bytes]) -> Image.Image | DeepImage:
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise DataError("it is a TIFF without an image, so it is probably cut off")
        page = tiff.pages.first
        colours = _colours_of(page)
        planes = page.asarray(squeeze=False)[:, 0]  # (separate bands, height, width, interleaved bands)
        orientation, no_data = page.tags.valueof(Tag.Orientation, 1), page.tags.valueof(_GDAL_NO_DATA)
    bands = _upright(np.concatenate(planes, axis=2), orientation)
    values, alpha = bands[..., :colours], _alpha_of(page, colours)
    full_scale = 1 if bands.dtype.kind == "f" else 2 ** (page.bitspersample - (bands.dtype.kind == "i")) - 1
    is_deep = bands.dtype != np.uint8 or page.bitspersample != 8
    if is_deep:
        values = values.astype(np.result_type(values, np.float32))
        if no_data is not None:
            values[values == float(no_data.replace(",", "."))] = np.nan
    opacity = None if alpha is None else (bands[..., colours, None] / np.float32(full_scale)).clip(0, 1)
    if opacity is not None and alpha == _PREMULTIPLIED_ALPHA:
        values = values / np.where(opacity > 0, opacity, 1)
    image = DeepImage(full_scale - values if page.photometric == _WHITE_IS_ZERO else values, opacity)
    return image if is_deep else image.in_8_bits((0, 255))


def _read_png(content: bytes) -> DeepImage:
    import imagecodecs

    orientation = Image.open(BytesIO(content)).getexif().get(Tag.Orientation, 1)
    bands = _upright(imagecodecs.png_decode(content), orientation)
    return DeepImage(bands) if bands.shape[2] == 3 else DeepImage(bands[..., :-1], bands[..., -1:] / np.float32(65535))


def pillow_would_lose_values(image: Any) -> bool:
    """Only the header tells, so this is false for an image that Pillow has already decoded."""
    if not getattr(image, "tile", None) or image.fp is None or image.tell() > 0:
        return False
    if image.format == "TIFF":
        tags = image.tag_v2
        if tags.get(Tag.Compression) == _WEBP_COMPRESSION:  # Pillow's wheels know it, but lack its decoder
            return True
        is_8_bit = max(tags.get(Tag.BitsPerSample, [1])) <= 8 and max(tags.get(Tag.SampleFormat, [1])) == 1
        colour_space = tags.get(Tag.PhotometricInterpretation, _WHITE_IS_ZERO)
        drops_bands = colour_space != _RGB and tags.get(Tag.SamplesPerPixel, 1) > len(image.getbands())
        return colour_space in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) and (drops_bands or not is_8_bit)
    decoder, _, _, arguments = image.tile[0]
    if image.format == "PNG":
        return arguments in ("RGB;16B", "RGBA;16B", "LA;16B")
    return decoder == "ppm" and image.mode == "RGB" and arguments[-1] > 255


def read_at_full_depth(image: Any) -> Image.Image | DeepImage:
    """Decode the file of an image for which `pillow_would_lose_values`. The image itself is left as it was."""
    if image.format == "TIFF":
        return read_tiff(image.fp)
    image.fp.seek(0)
    content = image.fp.read()
    if image.format == "PNG":
        return _read_png(content)
    _, _, offset, (_, full_scale) = image.tile[0]
    values = np.frombuffer(content, ">u2", 3 * image.width * image.height, offset)
    # Pillow puts a deep grey PPM on this scale too.
    return DeepImage(values.reshape(image.height, image.width, 3) * np.float32(65535 / full_scale))
