"""How large an image may be."""

from uda_lightning.errors import DataError

MAX_PIXELS = 150_000_000
TOO_MANY_PIXELS = f"it has more than the limit of {MAX_PIXELS:,} pixels"


def check_pixel_count(count: int) -> None:
    if count > MAX_PIXELS:
        raise DataError(TOO_MANY_PIXELS)
