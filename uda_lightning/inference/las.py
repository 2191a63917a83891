"""A segmented cloud as LAS or LAZ. One that came from such a file keeps everything but its classification."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from uda_lightning.data.points.scanners import LAS_NOISE_CLASSES
from uda_lightning.errors import DataError, reading
from uda_lightning.inference.results import Prediction
from uda_lightning.writing import replacing

LAS_SUFFIXES = (".las", ".laz")
_CHUNK = 1_000_000
_UNCLASSIFIED = 1
_OURS, _UNDESCRIBED = "Predicted by uda_lightning", "ExtraBytes"


def _new_file(points: np.ndarray) -> tuple[Any, Iterator[Any]]:
    """The header and the records of a file that holds only these coordinates."""
    import laspy

    if not np.isfinite(points).all():
        raise DataError("LAS cannot hold this cloud's NaN or infinite points. Write it as .ply.")
    header = laspy.LasHeader(version="1.4", point_format=6)
    step = 10 ** np.ceil(np.log10(np.ptp(points, axis=0).max() / 1e9))  # the finest that fits 32 bits
    header.offsets, header.scales = points.min(0), np.full(3, step)

    def chunks() -> Iterator[Any]:
        for start in range(0, len(points), _CHUNK):
            chunk = laspy.ScaleAwarePointRecord.zeros(len(points[start : start + _CHUNK]), header=header)
            chunk.x, chunk.y, chunk.z = points[start : start + _CHUNK].T
            chunk.return_number[:] = chunk.number_of_returns[:] = 1
            yield chunk

    return header, chunks()


def _writable(original: Any) -> Any:
    """A copy of a header, less what laspy cannot write."""
    import laspy

    # A COPC index describes the original's bytes, so the copy is a plain LAZ.
    original.vlrs[:] = [record for record in original.vlrs if record.user_id != "copc"]
    original.evlrs = laspy.vlrs.vlrlist.VLRList(one for one in original.evlrs or () if one.user_id != "copc")
    header = copy.deepcopy(original)
    oldest = laspy.point.dims.preferred_file_version_for_point_format(header.point_format.id)
    if str(header.version) < oldest and (header.version.minor == 0 or header.point_format.id > 1):
        header.version = laspy.header.Version.from_str(oldest)
    if _UNDESCRIBED in header.point_format.extra_dimension_names:  # fields after these need them described
        size = header.point_format.dimension_by_name(_UNDESCRIBED).num_bits // 8
        header.remove_extra_dim(_UNDESCRIBED)
        header.add_extra_dims([laspy.ExtraBytesParams(f"byte_{place}", np.uint8) for place in range(size)])
    return header


def _own_field(header: Any, name: str, kind: type) -> str:
    """Add a field, or find the one that an earlier prediction added. A user's own field is never taken for it."""
    import laspy

    descriptions = {field.name: field.description for field in header.point_format.extra_dimensions}
    names = chain([name], (f"{name}_{number}" for number in count(2)))
    name = next(one for one in names if descriptions.get(one, _OURS) == _OURS)
    if name not in descriptions:
        header.add_extra_dim(laspy.ExtraBytesParams(name, kind, _OURS))
    return name


def _keep_descriptions(header: Any, original: Any) -> None:
    """Adding a field makes laspy describe the others anew, without their no-data values."""
    theirs = {one.format_name(): one for vlr in original.vlrs.get("ExtraBytesVlr") for one in vlr.extra_bytes_structs}
    for vlr in header.vlrs.get("ExtraBytesVlr"):
        vlr.extra_bytes_structs[:] = [theirs.get(one.format_name(), one) for one in vlr.extra_bytes_structs]


def _write(path: Path, original: Any, chunks: Iterator[Any], prediction: Prediction, is_compressed: bool) -> None:
    import laspy

    labels, confidence, header = prediction.point_labels, prediction.point_confidence, _writable(original)
    assert labels is not None and confidence is not None
    highest = header.point_format.dimension_by_name("classification").max
    fits = all(0 <= one <= highest for one in prediction.label_ids)
    added: dict[str, Any] = {_own_field(header, "confidence", np.float32): confidence}
    if not fits:
        added[name := _own_field(header, "predicted_label", np.int32)] = labels
        warnings.warn(
            f"The classification of this point format holds only 0 to {highest}, so the labels are in a field called "
            f"{name}. To classify such files, give target_classes ids that fit.",
            stacklevel=1,
        )
    _keep_descriptions(header, original)
    header.evlrs, start = None, 0
    with laspy.open(path, "w", header=header, do_compress=is_compressed, encoding_errors="ignore") as writer:
        for chunk in chunks:
            rows, start = slice(start, start + len(chunk)), start + len(chunk)
            records = laspy.ScaleAwarePointRecord.zeros(len(chunk), header=header)
            old, new = (one.array.view(np.uint8).reshape(len(chunk), -1) for one in (chunk, records))
            new[:, : old.shape[1]] = old
            for name, values in added.items():
                records[name] = values[rows]
            if fits:
                before = np.array(chunk.classification)
                unlabelled = np.where(np.isin(before, LAS_NOISE_CLASSES), before, _UNCLASSIFIED)
                is_labelled = labels[rows] != prediction.no_label
                records.classification = np.where(is_labelled, labels[rows], unlabelled).astype(np.uint8)
            writer.write_points(records)
        if original.evlrs:
            writer.write_evlrs(original.evlrs)


def write_las(path: Path, prediction: Prediction, overwrite: bool) -> None:
    import laspy

    assert prediction.points is not None
    with ExitStack() as stack:
        if (source := prediction.path) is not None and source.suffix.lower() in LAS_SUFFIXES:
            with reading(source):
                reader = stack.enter_context(laspy.open(source, laz_backend=laspy.LazBackend.Lazrs))
                if reader.header.point_count != len(prediction.points):
                    raise DataError("it has changed since it was labelled")
            original, chunks = reader.header, reader.chunk_iterator(_CHUNK)
        else:
            original, chunks = _new_file(prediction.points)
        partial = stack.enter_context(replacing(path, overwrite))
        try:
            _write(partial, original, chunks, prediction, path.suffix.lower() == ".laz")
        except (laspy.LaspyException, ValueError, NotImplementedError) as error:
            raise DataError(
                f"Cannot copy the header and the fields of {source or 'the cloud'} ({error}). PLY needs neither."
            ) from error
