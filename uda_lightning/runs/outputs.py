"""What a finished run leaves for people: the target's predictions and the report."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np

from uda_lightning.callbacks import Evaluation
from uda_lightning.callbacks.feature_views import FeatureViews
from uda_lightning.data import Domain, PairedDataModule
from uda_lightning.data.catalog import Sample
from uda_lightning.data.files import FileDataModule
from uda_lightning.data.pairing import size_of
from uda_lightning.errors import DataError
from uda_lightning.evaluation import Outputs, confusion_matrix, figures, gather_outputs
from uda_lightning.evaluation.report import Doubt, report_page
from uda_lightning.inference.prediction import Prediction, Predictions, predict_each
from uda_lightning.inference.saving import write_predictions
from uda_lightning.methods import AdaptationModule
from uda_lightning.runs.metrics_file import Row
from uda_lightning.writing import write_text

_DOUBTS_SHOWN = 12


def predict_target(trainer: L.Trainer, model: AdaptationModule, data: PairedDataModule, folder: Path) -> Predictions:
    """Write predictions.csv for every target sample, and return its rows."""
    if isinstance(data, FileDataModule):
        samples, dataset = data.target_samples()
    else:
        dataset = data.splits(Domain.TARGET).unaugmented
        samples = [Sample(Path("target"), row) for row in range(size_of(dataset))]
    rows: list[Prediction] = []

    def segmented() -> Iterator[Prediction]:
        for result in predict_each(model.to(trainer.strategy.root_device), samples):
            if isinstance(result, DataError):
                raise result
            rows.append(replace(result, points=None, point_labels=None, point_confidence=None))  # those are large
            yield result

    if model.per_point and isinstance(data, FileDataModule):
        if trainer.is_global_zero:  # every original point needs a label, so the files are read again
            paths = [sample.path for sample in samples]
            write_predictions(folder / "predictions.csv", segmented(), model.class_names, input_paths=paths)
        return Predictions(rows)

    batches: Any = trainer.predict(model, dataloaders=data.unlabelled_dataloader(dataset), return_predictions=True)
    outputs = gather_outputs([Outputs(batch["indices"], batch["logits"]) for batch in batches or []])
    if outputs is not None and trainer.is_global_zero:
        probabilities = outputs.probabilities.reshape(len(outputs.indices), -1, model.num_classes).mean(1).numpy()
        rows = [
            Prediction(
                samples[index].path,
                samples[index].row,
                model.class_names[row.argmax()],
                float(row.max()),
                row,
                np.empty(0, np.float32),
            )
            for index, row in zip(outputs.indices.tolist(), probabilities, strict=True)
        ]
        write_predictions(folder / "predictions.csv", rows, model.class_names)
    return Predictions(rows)


def write_report(
    folder: Path,
    results: dict[str, Any],
    metrics: list[Row],
    evaluation: Evaluation,
    views: FeatureViews,
    model: AdaptationModule,
    data: PairedDataModule,
    predictions: list[Prediction],
) -> dict[str, bytes]:
    """Write report.html, and return its figures as PNG."""
    drawn = {"curves": figures.curves(metrics), "features": figures.feature_views(views.views)}
    target, confusion = evaluation.outputs[Domain.TARGET], None
    if target.labels is not None and (target.labels >= 0).any():
        confusion = confusion_matrix(target.predictions, target.labels, model.num_classes).numpy()
        drawn["confusion"] = figures.confusion(confusion, model.class_names)
    doubts = []
    for prediction in sorted(predictions, key=lambda row: row.confidence)[:_DOUBTS_SHOWN]:
        sample = Sample(prediction.path or Path(), prediction.index)
        picture = (
            figures.thumbnail(data.read_sample(Domain.TARGET, sample)) if isinstance(data, FileDataModule) else None
        )
        doubts.append(Doubt(str(sample), prediction.class_name or "", prediction.confidence, picture))
    predicted = target.predictions.flatten().bincount(minlength=model.num_classes).tolist()
    write_text(
        folder / "report.html",
        report_page(folder.name, results, drawn, model.class_names, predicted, confusion, doubts),
    )
    return drawn
