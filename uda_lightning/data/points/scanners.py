"""PCD and LAS/LAZ. Their libraries return what they find in a cut-off file, so counts are checked here."""

import io
import struct
from pathlib import Path

import numpy as np

from uda_lightning.data.points.cloud import AUTO, Cloud, LabelColumn, check_count, from_fields, label_field
from uda_lightning.errors import DataError

_LAS_CHUNK = 1_000_000


def read_pcd(path: Path, wanted: LabelColumn) -> Cloud:
    from pypcd4 import MetaData, PointCloud

    with path.open("rb") as file:
        header: list[str] = []
        while not header or not header[-1].startswith("DATA"):
            line = file.readline(4096)
            if not line or len(header) > 100:
                raise DataError("its PCD header has no DATA line")
            header.append(line.decode("utf-8-sig", errors="replace").strip())
        # pypcd4 knows only version 0.7, and the older ones differ in nothing that is read here.
        header = [line for line in header if line and not line.startswith(("#", "VERSION"))]
        if not any(line.startswith("COUNT") for line in header):
            fields = next((line.split()[1:] for line in header if line.startswith("FIELDS")), [])
            header.insert(0, "COUNT" + " 1" * len(fields))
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
        content = io.BytesIO("\n".join([*header, ""]).encode() + body)
        records = PointCloud.from_fileobj(io.BufferedReader(content)).pc_data
    check_count(metadata.points, len(records))
    return from_fields(records, wanted)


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
        points, labels = [np.empty((0, 3))], []
        for chunk in file.chunk_iterator(_LAS_CHUNK):
            points.append(np.stack([chunk.x, chunk.y, chunk.z], axis=1))  # lower case: scaled and offset
            if field is not None:
                labels.append(np.array(chunk[field]))
    cloud = Cloud(np.concatenate(points), np.concatenate(labels) if labels else None)
    check_count(header.point_count, len(cloud.points))
    # Every LAS file has a classification, and 0 means that nobody made one.
    return Cloud(cloud.points) if wanted == AUTO and cloud.labels is not None and not cloud.labels.any() else cloud
