"""Predictions on disk: a CSV table and, for segmentation, a PLY, LAS or LAZ file for each cloud."""

import os
import warnings
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np

from uda_lightning.errors import DataError, require, some_of
from uda_lightning.inference.las import LAS_SUFFIXES, write_las
from uda_lightning.inference.results import Prediction, table_header, table_row
from uda_lightning.writing import refuse_to_replace, replacing, write_csv

CLOUD_SUFFIXES = (".ply", *LAS_SUFFIXES)
_PALETTE = np.array(
    [(31, 119, 180), (255, 127, 14), (44, 160, 44), (214, 39, 40), (148, 103, 189), (140, 86, 75), (227, 119, 194),
     (188, 189, 34), (23, 190, 207), (174, 199, 232), (255, 187, 120)],
    np.uint8,
)  # fmt: skip


def features_beside(table: Path) -> Path:
    return table.with_suffix(".features.npy")


def clouds_beside(table: Path) -> Path:
    return table.with_suffix("")


def save_cloud(prediction: Prediction, path: str | PathLike[str], overwrite: bool = False) -> None:
    """Write a segmented cloud with each point's label and confidence.

    Args:
        prediction: One result of `predict`, from a model that segments.
        path: A .ply, .las or .laz file. From a LAS or LAZ input, the last two keep the header and every other field.
        overwrite: Replace a file that exists. The prediction's own input is never replaced.

    Example:
        >>> save_cloud(predict("last.ckpt", "tile.laz")[0], "labelled.laz")
    """
    path = Path(path)
    require(prediction.points is not None, "This prediction holds no points. Use predict, with a model that segments.")
    require(path.suffix.lower() in CLOUD_SUFFIXES, f"A labelled cloud's name must end in {some_of(CLOUD_SUFFIXES)}.")
    require(not (prediction.path and path.exists() and path.samefile(prediction.path)), f"{path} is the input.")
    refuse_to_replace([] if overwrite else [path], "overwrite=True")
    (write_las if path.suffix.lower() in LAS_SUFFIXES else _write_ply)(path, prediction, overwrite)


def _write_ply(path: Path, prediction: Prediction, overwrite: bool) -> None:
    """Binary PLY, coloured by label. CloudCompare loads properties called `scalar_*` as scalar fields."""
    assert prediction.points is not None and prediction.point_labels is not None
    types = {"double": "<f8", "uchar": "u1", "int": "<i4", "float": "<f4"}
    fields = [("double", axis) for axis in "xyz"] + [("uchar", colour) for colour in ("red", "green", "blue")]
    fields += [("int", "scalar_label"), ("float", "scalar_confidence")]
    rows = np.empty(len(prediction.points), [(name, types[kind]) for kind, name in fields])
    colours = _PALETTE[prediction.point_labels % len(_PALETTE)]
    colours[prediction.point_labels == prediction.no_label] = 128
    columns = (*prediction.points.T, *colours.T, prediction.point_labels, prediction.point_confidence)
    for (_, name), column in zip(fields, columns, strict=True):
        rows[name] = column
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    header += [f"property {kind} {name}" for kind, name in fields]
    with replacing(path, overwrite) as partial, partial.open("wb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        rows.tofile(file)


def _save_in_folder(prediction: Prediction, path: Path, overwrite: bool, keeps_las: bool) -> None:
    """One file whose header cannot be copied must not cost a run its results."""
    if keeps_las and path.suffix.lower() in LAS_SUFFIXES:
        try:
            return save_cloud(prediction, path, overwrite)
        except DataError as error:
            warnings.warn(f"{path.name} was written as {path}.ply instead. {error}", stacklevel=1)
    return save_cloud(prediction, f"{path}.ply", overwrite)


def write_predictions(
    table: Path,
    predictions: Iterable[Prediction],
    class_names: list[str],
    probabilities: bool = False,
    features: bool = False,
    input_paths: Iterable[Path] = (),
    overwrite: bool = False,
    keeps_las: bool = False,
) -> int:
    """Write `table`, and beside it `<name>.features.npy` and the folder `<name>/` of labelled clouds, as needed.

    Labelled clouds keep the folder structure of `input_paths`, and with `keeps_las` that format.
    Returns the number of rows.
    """
    folders = {str(path.parent.resolve()) for path in input_paths}
    feature_rows = []
    count = 0

    def rows() -> Iterator[list[object]]:
        nonlocal count
        common = os.path.commonpath(folders) if folders else ""
        for count, prediction in enumerate(predictions, 1):  # noqa: B007
            assert prediction.path is not None
            if prediction.points is not None:
                # The old extension stays in the name, so that a.npy and a.pcd do not meet.
                name = prediction.path.name + ("" if prediction.index is None else f".{prediction.index}")
                folder = clouds_beside(table) / prediction.path.parent.resolve().relative_to(common)
                _save_in_folder(prediction, folder / name, overwrite, keeps_las)
            if features:
                feature_rows.append(prediction.features)
            yield table_row(prediction, probabilities)

    write_csv(table, table_header(class_names, probabilities), rows(), overwrite)
    if features:
        with replacing(features_beside(table), overwrite) as partial, partial.open("wb") as file:
            np.save(file, np.array(feature_rows, np.float32))
    elif overwrite:  # an earlier table's features would pass for this one's
        features_beside(table).unlink(missing_ok=True)
    return count
