"""Samples for a person to label: which ones, the table to fill in, and a page that shows them."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from uda_lightning.data.catalog import Sample
from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.data.points.preparation import PointPreparation
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.errors import DataError, require
from uda_lightning.estimation.coverage import MOST_REPRESENTATIVES, representatives
from uda_lightning.evaluation import figures, pages
from uda_lightning.inference.labelled_sample import require_classifier
from uda_lightning.inference.loading import Model, loaded
from uda_lightning.inference.prediction import Input, Preparation, predict, preparation_of, was_given_label
from uda_lightning.inference.results import Prediction
from uda_lightning.writing import refuse_to_replace, write_csv, write_text

_DRAWN_POINTS = 2048  # a person needs more than a network does


def _drawable(sample: Sample, preparation: Preparation) -> NDArray:
    if isinstance(preparation, ImagePreparation):
        return preparation.picture(sample.path)
    assert isinstance(preparation, PointPreparation)
    cloud = read_cloud(sample.path, sample.row, None, preparation.columns)
    return replace(preparation, num_points=_DRAWN_POINTS, attributes=())(cloud).points


def card_of(prediction: Prediction, preparation: Preparation | None, title: str) -> pages.Card:
    """With a thumbnail, if the sample is a file and there is a preparation to read it by."""
    if prediction.path is None or preparation is None:
        return pages.Card(title, str(prediction.path or f"item {prediction.index}"), None)
    sample = Sample(prediction.path, prediction.index)
    return pages.Card(title, str(sample), figures.thumbnail(_drawable(sample, preparation)))


class SamplesToLabel(list[Prediction]):
    """Predictions for the chosen samples, in the order in which to label them."""

    def __init__(
        self, chosen: Iterable[Prediction], preparation: Preparation, class_names: list[str], shows_guesses: bool
    ) -> None:
        super().__init__(chosen)
        self._preparation, self._class_names, self._shows_guesses = preparation, class_names, shows_guesses

    def to_csv(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the columns `path`, `index` and an empty `class`."""
        refuse_to_replace([] if overwrite else [Path(path)], "overwrite=True")
        rows = ([None if row.path is None else str(row.path), row.index, None] for row in self)
        write_csv(Path(path), ["path", "index", "class"], rows, overwrite)

    def to_html(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write one page with a thumbnail of each."""
        refuse_to_replace([] if overwrite else [Path(path)], "overwrite=True")
        cards = []
        for line, row in enumerate(self, 2):
            guess = f": {row.class_name}? {row.confidence:.0%}" if self._shows_guesses else ""
            cards.append(card_of(row, self._preparation, f"Line {line}{guess}"))
        about = f"Write each class in that line of the table. The model's classes are {', '.join(self._class_names)}."
        about += " The guesses are the model's, and may be wrong even when they are confident." * self._shows_guesses
        write_text(Path(path), pages.page(f"{len(self)} samples to label", pages.paragraph(about), pages.cards(cards)))


def suggest(model: Model, inputs: Input | Iterable[Input], count: int = 50, quiet: bool = False) -> SamplesToLabel:
    """The samples that are most worth labelling for training, spread over the clusters of the inputs.

    They are not a random sample, so they are no fair test of a model.

    Args:
        model: A checkpoint's path, or a loaded model. Samples whose labels it was given are not suggested again.
        inputs: As for `predict`.
        count: How many, up to 1,000.
        quiet: Show no progress.

    Returns:
        Their predictions, the most useful first, with `to_csv` and `to_html`.

    Example:
        >>> suggest("last.ckpt", "scans/", count=50).to_csv("some.csv")
    """
    require(1 <= count <= MOST_REPRESENTATIVES, f"count must be from 1 to {MOST_REPRESENTATIVES:,}.")
    model = loaded(model)
    require_classifier(model, "suggest")
    results = predict(model, inputs, quiet=quiet)
    is_labelled = was_given_label(model, results)
    if is_labelled.all():
        raise DataError("\n".join(results.errors[:10]) or "The model was already given the label of every input.")
    features = np.stack([np.asarray(result.backbone_features) for result in results])
    new, known = torch.from_numpy(features[~is_labelled]), torch.from_numpy(features[is_labelled])
    chosen = np.flatnonzero(~is_labelled)[representatives(new, count, known)]
    return SamplesToLabel((results[row] for row in chosen), preparation_of(model), model.class_names, True)
