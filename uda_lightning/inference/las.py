"""A segmented cloud as LAS or LAZ. One that came from such a file keeps everything but its classification."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from uda_lightning.errors import DataError, reading
from uda_lightning.inference.results import Prediction
from uda_lightning.writing import replacing

LAS_SUFFIXES = (".las", ".laz")
_CHUNK = 1_000_000
_UNCLASSIFIED, _NOISE = 1, (7, 18)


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


def write_las(path: Path, prediction: Prediction, overwrite: bool) -> None:
    import laspy

    labels, confidence, source = prediction.point_labels, prediction.point_confidence, prediction.path
    assert prediction.points is not None and labels is not None and confidence is not None
    with ExitStack() as stack:
        if source is not None and source.suffix.lower() in LAS_SUFFIXES:
            with reading(source):
                reader = stack.enter_context(laspy.open(source, laz_backend=laspy.LazBackend.Lazrs))
                if reader.header.point_count != len(labels):
                    raise DataError("it has changed since it was labelled")
            original, chunks = reader.header, reader.chunk_iterator(_CHUNK)
        else:
            original, chunks = _new_file(prediction.points)
        # A COPC index describes the original's bytes, so the copy is a plain LAZ.
        original.vlrs[:] = [record for record in original.vlrs if record.user_id != "copc"]
        extended, original.evlrs = [record for record in original.evlrs or () if record.user_id != "copc"], None
        header, is_labelled = copy.deepcopy(original), labels != prediction.no_label
        highest = header.point_format.dimension_by_name("classification").max
        fits = all(0 <= one <= highest for one in prediction.label_ids)
        if not fits:
            warnings.warn(
                f"The classification of {path.name} holds only 0 to {highest}, so the labels are in a field called "
                "label. To classify such files, give target_classes ids that fit.",
                stacklevel=1,
            )
        for name, kind in {"confidence": np.float32, **({} if fits else {"label": np.int32})}.items():
            if name in header.point_format.extra_dimension_names:
                header.remove_extra_dim(name)
            header.add_extra_dim(laspy.ExtraBytesParams(name, kind))

        partial, start = stack.enter_context(replacing(path, overwrite)), 0
        with laspy.open(partial, "w", header=header, do_compress=path.suffix.lower() == ".laz") as writer:
            for chunk in chunks:
                rows, start = slice(start, start + len(chunk)), start + len(chunk)
                records = laspy.ScaleAwarePointRecord.zeros(len(chunk), header=header)
                for name in chunk.array.dtype.names:
                    records.array[name] = chunk.array[name]
                records["confidence"] = confidence[rows]
                if fits:
                    before = np.array(chunk.classification)
                    unlabelled = np.where(np.isin(before, _NOISE), before, _UNCLASSIFIED)
                    records.classification = np.where(is_labelled[rows], labels[rows], unlabelled).astype(np.uint8)
                else:
                    records["label"] = labels[rows]
                writer.write_points(records)
            if extended:
                writer.write_evlrs(laspy.vlrs.vlrlist.VLRList(extended))
