"""What prediction gives back, and its table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uda_lightning.errors import require
from uda_lightning.writing import refuse_to_replace, write_csv

if TYPE_CHECKING:
    import pandas


@dataclass
class Prediction:
    """One sample's result. For segmentation the class is the commonest, and the confidence the mean over points.

    Attributes:
        path: The file, or None for an array or an item of a Dataset.
        index: The row in a file that stacks many samples, or an array's place among the inputs.
        class_name: None where the model abstained, and "unknown" for a sample of no known class.
        confidence: The probability of that class.
        probabilities: `(C,)`, in the order of the model's `class_names`.
        features: `(D,)`, which the classifier saw.
        points: For segmentation, every original point or mesh vertex, in the file's order.
        point_labels: Their ids, or `no_label` for removed and abstained points.
        point_confidence: Their probabilities.
        removed_points: How many of a cloud's points were invalid or strays.
        novelty: Higher is less like any source class. It is None for scenes, and for checkpoints of 0.3.0 or older.
        backbone_features: For classification, the backbone's own output.
        identity: A hash of the sample's content, which its copies share.
        label_ids: For segmentation, the id that is written for each class.
    """

    path: Path | None
    index: int | None
    class_name: str | None
    confidence: float
    probabilities: NDArray[np.float32]
    features: NDArray[np.float32]
    points: NDArray[np.float64] | None = None
    point_labels: NDArray[np.int64] | None = None
    point_confidence: NDArray[np.float32] | None = None
    removed_points: int = 0
    novelty: float | None = None
    backbone_features: NDArray[np.float32] | None = field(default=None, repr=False)
    identity: int | None = field(default=None, repr=False)
    label_ids: tuple[int, ...] = field(default=(), repr=False)

    @property
    def no_label(self) -> int:
        """The id of removed and abstained points: -1, unless that is taken."""
        return min(-1, min(self.label_ids, default=0) - 1)


class PointAnswers(NamedTuple):
    """The network's answers for the points that it saw, and which of those stands for each original one."""

    classes: NDArray[np.int64]
    confidence: NDArray[np.float32]
    probabilities: NDArray[np.float32]  # (C,), their mean
    features: NDArray[np.float32]  # (D,), likewise
    points: NDArray[np.float64]
    owners: NDArray  # -1 for a removed point


def table_header(class_names: Iterable[str], probabilities: bool) -> list[str]:
    return [
        "path",
        "index",
        "class",
        "confidence",
        "novelty",
        *(f"probability_{name}" for name in class_names if probabilities),
    ]


def table_row(prediction: Prediction, probabilities: bool) -> list[object]:
    numbers = [prediction.confidence, prediction.novelty, *(prediction.probabilities.tolist() if probabilities else ())]
    path = None if prediction.path is None else str(prediction.path)
    return [
        path,
        prediction.index,
        prediction.class_name,
        *(None if number is None else round(number, 6) for number in numbers),
    ]


class Predictions(list[Prediction]):
    """The results in input order.

    Attributes:
        class_names: The model's classes, in the order of each result's `probabilities`.
        errors: A message for each input that could not be read.
    """

    def __init__(
        self, results: Iterable[Prediction] = (), class_names: Iterable[str] = (), errors: Iterable[str] = ()
    ) -> None:
        super().__init__(results)
        self.class_names, self.errors = list(class_names), list(errors)

    def to_csv(self, path: str | PathLike[str], probabilities: bool = False, overwrite: bool = False) -> None:
        """Write the table that `uda-lightning predict` does.

        Args:
            path: The file to write.
            probabilities: Add a column for each class.
            overwrite: Replace a file that exists, which is otherwise an error.
        """
        refuse_to_replace([] if overwrite else [Path(path)], "overwrite=True")
        rows = (table_row(prediction, probabilities) for prediction in self)
        write_csv(Path(path), table_header(self.class_names, probabilities), rows, overwrite)

    def to_dataframe(self, probabilities: bool = False) -> "pandas.DataFrame":
        """The same table as a DataFrame. It needs pandas."""
        require(find_spec("pandas"), "A DataFrame needs pandas: pip install pandas.")
        import pandas

        rows = [table_row(prediction, probabilities) for prediction in self]
        return pandas.DataFrame(rows, columns=table_header(self.class_names, probabilities)).astype(
            {"index": "Int64", "novelty": float}
        )
