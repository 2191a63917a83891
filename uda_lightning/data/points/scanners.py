"""PCD, LAS/LAZ, E57 and PTX. Libraries return what they find in a cut-off file, so counts are checked here."""

import io
import struct
from itertools import compress, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.attributes import attributes_in
from uda_lightning.data.points.cloud import AUTO, Cloud, LabelColumn, check_count, from_fields, label_field
from uda_lightning.data.points.strays import zero_returns
from uda_lightning.errors import DataError

_LAS_CHUNK = 1_000_000
LAS_NOISE_CLASSES = (7, 18)  # low and high noise
_LAS_UNCLASSIFIED = (0, 1)


def _plain_pcd_header(lines: list[str]) -> tuple[list[str], dict[str, str]]:
    """The header as pypcd4 can take it, and the real name of each field in it.

    pypcd4 knows only version 0.7, refuses a field of no values, and loses the names after an unusual character.
    """
    entries = {key: values for key, *values in map(str.split, filter(None, lines)) if not key.startswith("#")}
    entries.pop("VERSION", None)
    fields = entries.get("FIELDS", [])
    entries = {"COUNT": ["1"] * len(fields), **entries, "FIELDS": [f"field{place}" for place in range(len(fields))]}
    names = dict(zip(entries["FIELDS"], fields, strict=True))
    is_stored = [count != "0" for count in entries["COUNT"]]
    for key in ("FIELDS", "SIZE", "TYPE", "COUNT"):
        if len(entries.get(key, ())) != len(fields):
            raise DataError(f"its PCD header does not give a {key} for each of its {len(fields)} fields")
        entries[key] = list(compress(entries[key], is_stored))
    return [" ".join([key, *values]) for key, values in entries.items()], names


def read_pcd(path: Path, wanted: LabelColumn) -> Cloud:
    from pypcd4 import MetaData, PointCloud

    with path.open("rb") as file:
        header: list[str] = []
        while not header or not header[-1].startswith("DATA"):
            line = file.readline(4096)
            if not line or len(header) > 100:
                raise DataError("its PCD header has no DATA line")
            header.append(line.decode("utf-8-sig", errors="replace").strip())
        header, names = _plain_pcd_header(header)
        metadata = MetaData.parse_header(header)
        check_count(metadata.points)
        if sum(metadata.count) > 10_000:
            raise DataError(f"it declares {sum(metadata.count):,} values a point")
        dtype, body = metadata.build_dtype(), file.read()

    if metadata.data == "ascii":
        records = np.loadtxt(io.BytesIO(body), np.dtype([(name, np.float64) for name in dtype.names or ()]), ndmin=1)
    else:
        compressed = metadata.data != "binary"
        size = struct.unpack("II", body[:8])[1] if compressed else len(body)
        if compressed and struct.unpack("I", body[:4])[0] > len(body) - 8:
            raise DataError("its compressed data is cut off")
        present = size // dtype.itemsize
        check_count(metadata.points, present if compressed else min(present, metadata.points))  # PCL pads binary files
        if compressed:
            content = io.BytesIO("\n".join([*header, ""]).encode() + body)
            records = PointCloud.from_fileobj(io.BufferedReader(content)).pc_data
        else:
            records = np.frombuffer(body, dtype, metadata.points)
    check_count(metadata.points, len(records))
    # A field of several values is split into parts with other names, and none of those is read.
    return from_fields({names[key]: records[key] for key in records.dtype.names or () if key in names}, wanted)


def _joined(parts: list[dict[str, NDArray]]) -> dict[str, NDArray]:
    shared = [name for first in parts[:1] for name in first if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}


def read_las(path: Path, wanted: LabelColumn) -> Cloud:
    import laspy

    # The parallel decompressor's threads would not survive the fork of a loader worker.
    with laspy.open(path, laz_backend=laspy.LazBackend.Lazrs) as file:
        header = file.header
        check_count(header.point_count)
        if not header.are_points_compressed:
            present = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
            check_count(header.point_count, min(present, header.point_count))
        field = label_field(header.point_format.dimension_names, wanted)
        points, labels, noise = [np.empty((0, 3))], [], [np.empty(0, bool)]
        attributes = []
        for chunk in file.chunk_iterator(_LAS_CHUNK):
            attributes.append(attributes_in(chunk, list(header.point_format.dimension_names)))
            points.append(np.stack([chunk.x, chunk.y, chunk.z], axis=1))  # lower case: scaled and offset
            noise.append(np.array(chunk.withheld, bool) | np.isin(np.array(chunk.classification), LAS_NOISE_CLASSES))
            if field is not None:
                labels.append(np.array(chunk[field]))
    is_noise, classes = np.concatenate(noise), np.concatenate(labels) if labels else None
    check_count(header.point_count, len(is_noise))
    # Every LAS file has a classification, whether or not anybody made one.
    if wanted == AUTO and classes is not None:
        unlabelled = _LAS_UNCLASSIFIED if field == "classification" else (0,)
        classes = None if np.isin(classes[~is_noise], unlabelled).all() else classes
    return Cloud(np.concatenate(points), classes, is_noise=is_noise, attributes=_joined(attributes))


def read_e57(path: Path, wanted: LabelColumn) -> Cloud:
    """Every scan, moved by its pose. pye57 leaves out the records that have no position."""
    try:
        import pye57
    except ImportError as error:
        raise DataError(
            "E57 files need the e57 extra: pip install '.[e57]' in a clone, or pip install pye57"
        ) from error

    with pye57.E57(str(path)) as file:
        counts = [file.get_header(scan).point_count for scan in range(file.scan_count)]
        check_count(sum(counts))
        options = {"intensity": True, "colors": True, "ignore_missing_fields": True}
        scans = [file.read_scan(scan, **options) for scan, count in enumerate(counts) if count]
    points = [np.stack([scan[f"cartesian{axis}"] for axis in "XYZ"], axis=1) for scan in scans]
    fields = [{name.removeprefix("color"): values for name, values in scan.items()} for scan in scans]
    attributes = _joined([attributes_in(of_scan, list(of_scan)) for of_scan in fields])
    return Cloud(np.concatenate([np.empty((0, 3)), *points]), attributes=attributes)


def read_ptx(path: Path, wanted: LabelColumn) -> Cloud:
    """Leica's scans: two counts, four lines on the scanner, a 4 x 4 pose for row vectors, and a line for each ray."""
    scans, attributes, total = [np.empty((0, 3))], [], 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = filter(str.strip, file)
        while header := list(islice(lines, 10)):
            if len(header) < 10 or not all(line.strip().isdigit() for line in header[:2]):
                raise DataError(f"its scan {len(scans)} does not start with a whole PTX header")
            count, pose = int(header[0]) * int(header[1]), np.loadtxt(header[6:])
            check_count(total := total + count)
            # Reading the intensity too shows a row that was cut short.
            rays = np.loadtxt(islice(lines, count), usecols=range(4), ndmin=2)
            points = rays[:, :3]
            attributes.append({"intensity": rays[:, 3:]})
            check_count(count, len(points))
            points[zero_returns(points)] = np.nan  # the pose would move them away from 0, 0, 0
            scans.append(points @ pose[:3, :3] + pose[3, :3])
    return Cloud(np.concatenate(scans), attributes=_joined(attributes))
