"""Scores a model on a few target files that someone labelled, to tell whether adaptation helped."""

import csv
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import torch

from uda_lightning.data.cache import content_hash
from uda_lightning.data.catalog import Sample, class_name, read_lines
from uda_lightning.data.files import are_copies
from uda_lightning.data.points.array_files import OpenStack
from uda_lightning.data.points.preparation import PointPreparation
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.data.points.records import cloud_identity
from uda_lightning.errors import DataError, require, some_of
from uda_lightning.estimation import UNKNOWN
from uda_lightning.evaluation import open_set_scores, wilson_interval
from uda_lightning.inference.prediction import predict_or_raise, preparation_of
from uda_lightning.methods import AdaptationModule

_PATH_NAMES = ("path", "file", "filename", "file name", "file_name")
_CLASS_NAMES = ("class", "label", "category")


@dataclass(frozen=True)
class SampleScore:
    correct: int
    total: int
    copies_of_source: int | None = None  # None if the checkpoint does not know its source
    open_set: dict[str, float] = field(default_factory=dict)  # for a model that can answer "unknown"

    @property
    def accuracy(self) -> float:
        return self.correct / self.total

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.correct, self.total)


def _column(names: list[str], wanted: tuple[str, ...]) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _table(path: Path) -> tuple[list[tuple[int, list[str]]], int, int, int | None]:
    """The numbered rows below the header, and the columns of the path, the class and the index."""
    lines = read_lines(path)
    for separator in ",;\t":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        for place, (_, cells) in enumerate(rows):
            names = [cell.lower() for cell in cells]
            of_path, of_class = _column(names, _PATH_NAMES), _column(names, _CLASS_NAMES)
            if of_path is not None and of_class is not None:
                body = [(number, row + [""] * len(names)) for number, row in rows[place + 1 :] if any(row)]
                return body, of_path, of_class, _column(names, ("index",))
    raise DataError(f"{path} needs a header row with the columns path and class.")


def read_labels(path: Path, class_names: list[str], folders: list[Path], allows_unknown: bool = False) -> list[Sample]:
    """Rows with an empty class are skipped, so a copy of `predictions.csv` can be checked in part."""
    rows, of_path, of_class, of_index = _table(path)
    samples: dict[tuple[Path, int | None], Sample] = {}
    for number, cells in rows:
        listed, label = cells[of_path], class_name(cells[of_class])
        if not label:
            continue
        # Our own tables put an apostrophe before text that a spreadsheet would run.
        label = label if label in class_names else label.removeprefix("'")
        if label not in class_names:
            # Only a model that can answer "unknown" takes other names, and even then a slip of case is not one.
            if not allows_unknown or label.casefold() in map(str.casefold, class_names):
                raise DataError(
                    f"Line {number} of {path} has the class {label!r}, not one of {some_of(class_names, 12)}."
                    + " New classes need a model that was trained with --data.unknown_classes true."
                    * (not allows_unknown)
                )
            label = UNKNOWN
        spellings = (listed, listed.removeprefix("'"), listed.replace("\\", "/"))
        file = next((folder / name for folder in folders for name in spellings if (folder / name).is_file()), None)
        if file is None:
            raise DataError(
                f"Line {number} of {path} names {listed!r}, but {folders[0] / listed} does not exist. "
                "Give the folder that the paths count from as --input."
            )
        index = "" if of_index is None else cells[of_index]
        if index and not index.isdigit():
            raise DataError(f"Line {number} of {path} has the index {index!r}, which is not a row number.")
        sample = Sample(file, int(index) if index else None, label)
        if samples.setdefault((file.resolve(), sample.row), sample).label != label:
            raise DataError(f"Line {number} of {path} gives {listed} a second, different class.")
    if not samples:
        raise DataError(f"{path} labels no file.")
    return list(samples.values())


def _count_copies(model: AdaptationModule, samples: list[Sample]) -> int | None:
    if "identities" not in model.source_summary:
        return None
    preparation = preparation_of(model)
    if isinstance(preparation, PointPreparation):
        with closing(OpenStack()) as stack:
            clouds = (read_cloud(sample.path, sample.row, None, preparation.columns, stack) for sample in samples)
            identities = list(map(cloud_identity, clouds))
    else:
        identities = [content_hash(sample.path.read_bytes()) for sample in samples]
    return int(are_copies(identities, model.source_summary).sum())


def score_labelled_sample(model: AdaptationModule, labels: Path, folder: Path | None = None) -> SampleScore:
    """Paths in the table count from `folder`, or else from the table's own folder or the current one."""
    require(
        not model.per_point,
        "A table of classes cannot score a segmentation model: give a folder of labelled clouds as --data.target.",
    )
    finds_unknown = model.novelty is not None and model.novelty.threshold is not None
    folders = [*([folder] if folder else []), labels.parent, Path.cwd()]
    samples = read_labels(labels, model.class_names, folders, finds_unknown)
    results = list(predict_or_raise(model, samples))
    names = [*model.class_names, UNKNOWN]
    truth = torch.tensor([names.index(str(sample.label)) for sample in samples])
    predicted, open_set = torch.tensor([names.index(str(result.class_name)) for result in results]), {}
    if finds_unknown:
        novelty = torch.tensor([result.novelty for result in results])
        open_set = open_set_scores(predicted, truth, novelty, model.num_classes)
    return SampleScore(int((predicted == truth).sum()), len(samples), _count_copies(model, samples), open_set)
