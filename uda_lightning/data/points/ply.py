"""PLY. The libraries take every face to have as many corners as the first, or pass over a cut, so it is read here."""

import re
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uda_lightning.data.points.cloud import Cloud, LabelColumn, check_count, from_fields
from uda_lightning.data.points.polygons import triangles_of
from uda_lightning.errors import DataError

_TYPES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_TYPES |= {"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"}
_TYPES |= {"int64": "q", "uint64": "Q", "float16": "e", "float32": "f", "float64": "d"}
_BYTE_ORDERS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}

Columns = dict[str, Any]  # by property: an array with a row for each item or, where lists vary in length, a list


class _Property(NamedTuple):
    name: str
    kind: str  # as `struct` writes it
    length_kind: str | None  # for a list


class _Element(NamedTuple):
    name: str
    size: int
    properties: list[_Property]


def _parse_header(header: str) -> tuple[str | None, list[_Element]]:
    """The byte order, which is None for text, and the elements that have any items."""
    encoding, elements = "", list[_Element]()
    for line in header.splitlines():
        match line.split():
            case ["format", name, _]:
                encoding = name
            case ["element", name, size] if size.isdigit():
                check_count(int(size))
                elements.append(_Element(name, int(size), []))
            case ["property", "list", length_kind, kind, name] if elements and {length_kind, kind} <= _TYPES.keys():
                elements[-1].properties.append(_Property(name, _TYPES[kind], _TYPES[length_kind]))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, _TYPES[kind], None))
            case ["element" | "property", *_]:
                raise DataError(f"its header's line '{line.strip()}' is not PLY")
    if encoding not in _BYTE_ORDERS:
        raise DataError("its header names no PLY format")
    for _, _, properties in elements:  # PCL calls every stretch of padding `_`
        for place, later in enumerate(properties):
            if any(earlier.name == later.name for earlier in properties[:place]):
                properties[place] = later._replace(name=f"{later.name} {place}")
    return _BYTE_ORDERS[encoding], [element for element in elements if element.size and element.properties]


def _read_item(element: _Element, take: Callable[[str, int], Any]) -> Columns:
    """`take(kind, count)` gives the next values."""
    return {
        name: take(kind, 1)[0] if length_kind is None else take(kind, int(take(length_kind, 1)[0]))
        for name, kind, length_kind in element.properties
    }


def _layout_like(item: Columns, element: _Element, type_of: Callable[[str], str]) -> np.dtype:
    """The record of an element whose lists are all as long as this item's."""
    fields: list[Any] = []
    for name, kind, length_kind in element.properties:
        if length_kind is None:
            fields.append((name, type_of(kind)))
        else:
            fields += [(f"{name} length", type_of(length_kind)), (name, type_of(kind), (len(item[name]),))]
    return np.dtype(fields)


def _uniform_columns(records: np.ndarray, element: _Element) -> Columns | None:
    lists = [name for name, _, length_kind in element.properties if length_kind is not None]
    if all((records[f"{name} length"] == records[name].shape[1]).all() for name in lists):
        return {name: records[name] for name, _, _ in element.properties}
    return None


def _as_columns(items: list[Columns]) -> Columns:
    return {name: [item[name] for item in items] for name in items[0]}


def _read_binary(body: memoryview, order: str, elements: list[_Element]) -> dict[str, Columns]:
    found, offset = {}, 0

    def take(kind: str, count: int) -> tuple:
        nonlocal offset
        start, offset = offset, offset + count * struct.calcsize(order + kind)
        if offset > len(body):
            raise DataError("it holds less than its header declares, so it is cut off or damaged")
        return struct.unpack_from(f"{order}{count}{kind}", body, start)

    for element in elements:
        start = offset
        first = _read_item(element, take)
        layout = _layout_like(first, element, lambda kind: order + kind)
        present = min(element.size, (len(body) - start) // layout.itemsize)
        columns = _uniform_columns(np.frombuffer(body, layout, present, start), element)
        if columns is not None and not any(length_kind for _, _, length_kind in element.properties):
            check_count(element.size, present)
        if columns is not None and present == element.size:
            offset = start + present * layout.itemsize
        else:
            columns = _as_columns([first, *(_read_item(element, take) for _ in range(element.size - 1))])
        found[element.name] = columns
    if bytes(body[offset:]).strip():
        raise DataError("it holds more than its header declares, so it is damaged")
    return found


def _read_text_item(row: str, element: _Element) -> Columns:
    words = row.split()

    def take(_: str, count: int) -> list[float]:
        if count > len(words):
            raise DataError(f"its {element.name} '{row.strip()}' is cut off")
        values, words[:count] = words[:count], []
        return [float(value) for value in values]

    return _read_item(element, take)


def _read_text(body: memoryview, elements: list[_Element]) -> dict[str, Columns]:
    rows = [row for row in str(body, "utf-8", "replace").splitlines() if row and not row.isspace()]
    check_count(sum(element.size for element in elements), len(rows))
    found = {}
    for element in elements:
        own, rows = rows[: element.size], rows[element.size :]
        layout = _layout_like(_read_text_item(own[0], element), element, lambda _: "d")
        try:  # NumPy is ten times quicker, where the rows are all alike
            columns = _uniform_columns(np.loadtxt(own, layout, ndmin=1), element)
        except ValueError:
            columns = None
        found[element.name] = columns or _as_columns([_read_text_item(row, element) for row in own])
    return found


def _strip_triangles(strips: Iterable[Sequence[float]]) -> np.ndarray:
    """Any three corners in a row make a triangle, unless a -1, which ends a strip, is among them."""
    corners = np.concatenate([np.append(strip, -1) for strip in strips]).astype(np.int64)
    triangles = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    return triangles[(triangles != -1).all(1)]


def read_ply(path: Path, wanted: LabelColumn) -> Cloud:
    content = path.read_bytes()
    end = re.search(rb"^end_header[ \t]*\r?\n", content[: 1 << 16], re.MULTILINE)
    if end is None:
        raise DataError("it has no complete PLY header")
    order, elements = _parse_header(content[: end.end()].decode("utf-8-sig", errors="replace"))
    if not any(element.name == "vertex" for element in elements):
        raise DataError("it has no points")
    body = memoryview(content)[end.end() :]
    found = _read_text(body, elements) if order is None else _read_binary(body, order, elements)
    cloud = from_fields(found["vertex"], wanted)
    faces = found.get("face", found.get("tristrips"))
    if faces is None:
        return cloud
    corners = faces.get("vertex_indices", faces.get("vertex_index"))
    if corners is None:
        raise DataError("its faces have no vertex_indices")
    polygons = corners if "face" in found else _strip_triangles(corners)
    return replace(cloud, faces=triangles_of(polygons, cloud.points))
