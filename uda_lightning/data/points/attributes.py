"""What a file says of each point besides its place, in ranges that mean the same for every sensor."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from uda_lightning.errors import DataError, require

Attribute = Literal["intensity", "colour", "normals"]
Attributes = Mapping[str, NDArray]  # as stored: (N, 1) for the intensity, and (N, 3) for the others

ATTRIBUTES: tuple[Attribute, ...] = get_args(Attribute)
_WIDTHS = {"intensity": 1, "colour": 3, "normals": 1}
_FIELDS = {
    "intensity": ("intensity", "reflectance", "reflectivity", "remission", "i"),
    "colour": ("red green blue", "r g b", "diffuse_red diffuse_green diffuse_blue", "rf gf bf"),
    "normals": ("nx ny nz", "normal_x normal_y normal_z", "normalx normaly normalz"),
}
_ARRAYS = {
    "intensity": ("intensity",),
    "colour": ("colors", "color", "colour", "rgb"),
    "normals": ("normals", "normal"),
}
_RANKED = 1 << 20  # values, which are enough to know how the intensities are spread


def check_names(attributes: Iterable[str]) -> tuple[str, ...]:
    """In the one order in which a network gets them."""
    names = set(attributes)
    require(names <= _WIDTHS.keys(), f"attributes must be among {ATTRIBUTES}.")
    return tuple(name for name in _WIDTHS if name in names)


def width_of(attributes: Iterable[str]) -> int:
    return sum(_WIDTHS[name] for name in attributes)


def attribute_fields(names: Iterable[str]) -> dict[str, list[str]]:
    """Which of a file's fields or columns make up each attribute that it has."""
    plain = {name.lower().removeprefix("scalar_"): name for name in names}  # as CloudCompare writes them
    return {
        attribute: [plain[part] for part in spelling.split()]
        for attribute, spellings in _FIELDS.items()
        for spelling in reversed(spellings)
        if plain.keys() >= set(spelling.split())
    }


def attributes_in(fields: Any, names: Sequence[str]) -> dict[str, NDArray]:
    """From anything that gives a column by its name."""
    found = {
        attribute: np.stack([np.asarray(fields[part]).ravel() for part in parts], 1)
        for attribute, parts in attribute_fields(names).items()
    }
    candidates = (np.asarray(fields[name]) for name in names if name in ("rgb", "rgba"))
    packed = next((values for values in candidates if values.dtype.kind in "fiu"), None)
    if packed is not None and packed.ndim > 1 and packed.shape[-1] in (3, 4):
        found.setdefault("colour", packed.reshape(-1, packed.shape[-1])[:, :3])
    elif packed is not None and "colour" not in found:  # PCL packs the bytes in an integer, or in a float's bits
        bits = packed.astype("<u4") if packed.dtype.kind in "iu" or packed.max(initial=0) >= 1 else packed.astype("<f4")
        found["colour"] = bits.ravel().view(np.uint8).reshape(-1, 4)[:, 2::-1]
    return found


def attribute_arrays(names: Iterable[str]) -> dict[str, str]:
    """The same for a file of named arrays."""
    return {attribute: name for name in names for attribute in _ARRAYS if name.lower() in _ARRAYS[attribute]}


def informative(attributes: Attributes) -> set[str]:
    """Many formats have the fields whether or not anything filled them."""
    return {name for name, values in attributes.items() if (values != values[:1]).any()}


def _ranks(values: NDArray) -> NDArray:
    levels, counts = np.unique(values[:: 1 + len(values) // _RANKED], return_counts=True)
    return np.interp(values, levels, (counts.cumsum() - counts / 2) / counts.sum())


def comparable(attributes: Attributes, wanted: Sequence[str], rows: NDArray, up: Sequence[int]) -> NDArray[np.float32]:
    """These rows' attributes side by side, each from -1 to 1, and unchanged by a rotation about `up`.

    An intensity becomes its rank in the file, since no two sensors share a scale. Of a normal only its steepness is
    kept, since tools disagree on its sign.
    """
    if missing := [name for name in wanted if name not in attributes]:
        raise DataError(f"it has no {missing[0]}, which the model takes. Name its columns, or train without attributes")
    columns = [np.empty((len(rows), 0), np.float32)]
    for name in wanted:
        values = np.nan_to_num(attributes[name][rows].astype(np.float32), posinf=0, neginf=0)
        if name == "intensity":
            values = _ranks(values[:, 0])[:, None]
        elif name == "colour":  # LAS files hold 8 bits as often as the 16 that they should
            brightest = values.max(initial=0)
            values /= 65535 if brightest > 255 else 255 if brightest > 1 or attributes[name].dtype.kind in "iu" else 1
        else:
            values = (np.abs(values @ np.array(up, np.float32)) / np.linalg.norm(values, axis=1).clip(1e-12))[:, None]
        columns.append((2 * values.clip(0, 1) - 1).astype(np.float32))
    return np.concatenate(columns, 1)
