"""A finished run's predictions for its whole target."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning as L

from uda_lightning.data import Domain, PairedDataModule, PointCloudDataModule, PointDatasets
from uda_lightning.data.catalog import Sample
from uda_lightning.data.files import FileDataModule
from uda_lightning.evaluation import Outputs, gather_outputs
from uda_lightning.inference.prediction import is_for_scenes, predict_or_raise
from uda_lightning.inference.results import Prediction, Predictions
from uda_lightning.inference.saving import write_predictions
from uda_lightning.methods import AdaptationModule


def _segment_files(model: AdaptationModule, samples: list[Sample], table: Path) -> list[Prediction]:
    """Every original point needs a label, so the files are read again."""
    rows: list[Prediction] = []

    def noted(predictions: Iterator[Prediction]) -> Iterator[Prediction]:
        for prediction in predictions:
            rows.append(replace(prediction, points=None, point_labels=None, point_confidence=None))  # those are large
            yield prediction

    paths = [sample.path for sample in samples]
    predictions = noted(predict_or_raise(model, samples))
    write_predictions(table, predictions, model.class_names, input_paths=paths, keeps_las=is_for_scenes(model))
    return rows


def _predict_prepared(trainer: L.Trainer, model: AdaptationModule, data: PairedDataModule) -> Iterator[Prediction]:
    """From the samples as training prepared them. Each process does a share."""
    samples, dataset = None, data.splits(Domain.TARGET).unaugmented
    if isinstance(data, FileDataModule):
        samples, dataset = data.target_samples()
    batches: Any = trainer.predict(model, dataloaders=data.unlabelled_dataloader(dataset), return_predictions=True)
    outputs = gather_outputs([Outputs(**batch) for batch in batches or []])
    assert outputs is not None and outputs.features is not None
    removed = data.summary(Domain.TARGET).removed_points if isinstance(data, PointCloudDataModule) else None
    means = outputs.probabilities.reshape(len(outputs.indices), -1, model.num_classes).mean(1).numpy()
    for index, row, features in zip(outputs.indices.tolist(), means, outputs.features.numpy(), strict=True):
        path, place = (None, index) if samples is None else (samples[index].path, samples[index].row)
        novelty = None if outputs.novelty is None else outputs.novelty[index].item()
        name = model.class_of(row, novelty)
        prediction = Prediction(path, place, name, float(row.max()), row, features, novelty=novelty)
        yield prediction if removed is None else replace(prediction, removed_points=int(removed[index]))


def predict_target(trainer: L.Trainer, model: AdaptationModule, data: PairedDataModule, folder: Path) -> Predictions:
    """Write predictions.csv for every target sample, and return its rows."""
    table, names = folder / "predictions.csv", model.class_names
    if not (model.per_point and isinstance(data, FileDataModule | PointDatasets)):
        predictions = Predictions(_predict_prepared(trainer, model, data), names)
    elif not trainer.is_global_zero:
        return Predictions((), names)
    elif isinstance(data, PointDatasets):
        predictions = Predictions(predict_or_raise(model.to(trainer.strategy.root_device), data.raw_target()), names)
    else:
        samples = data.catalog(Domain.TARGET).samples
        return Predictions(_segment_files(model.to(trainer.strategy.root_device), samples, table), names)
    if trainer.is_global_zero:
        predictions.to_csv(table)
    return predictions
