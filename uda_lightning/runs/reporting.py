"""Gathers what a finished run's report shows, and writes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from uda_lightning.callbacks.evaluation import Evaluation, open_set_predictions
from uda_lightning.callbacks.feature_views import FeatureViews
from uda_lightning.data import Domain, PairedDataModule
from uda_lightning.data.files import FileDataModule
from uda_lightning.data.pairing import spread_rows, spread_samples
from uda_lightning.errors import some_of
from uda_lightning.estimation import UNKNOWN
from uda_lightning.evaluation import Outputs, confusion_matrix, figures
from uda_lightning.evaluation.report import ClassCounts, report_page
from uda_lightning.inference.labelling import card_of
from uda_lightning.inference.prediction import preparation_of
from uda_lightning.inference.results import Prediction
from uda_lightning.methods import AdaptationModule
from uda_lightning.runs.metrics_file import Row
from uda_lightning.writing import write_text

_CARDS_SHOWN, _SEGMENTATIONS_SHOWN = 12, 6


def _place(data: PairedDataModule, domain: Domain) -> str:
    if domain not in data.domains:
        return "not used"
    return some_of(data.locations[domain]) if isinstance(data, FileDataModule) else "a Dataset"


def _class_counts(target: Outputs, model: AdaptationModule) -> ClassCounts:
    names, classes, labels = model.class_names, target.predictions, target.labels
    if (with_unknown := open_set_predictions(target, model)) is not None:
        names, classes = [*names, UNKNOWN], with_unknown
        labels = None if labels is None else labels.clamp_max(model.num_classes)
    is_scored = labels is not None and (labels >= 0).any()
    confusion = confusion_matrix(classes, labels, len(names)).numpy() if labels is not None and is_scored else None
    return ClassCounts(names, classes.flatten().bincount(minlength=len(names)).tolist(), confusion)


def _segmentations(data: PairedDataModule, target: Outputs, class_names: list[str]) -> bytes:
    scored = data.evaluation_sets("test")[Domain.TARGET]
    rows = spread_rows(scored, _SEGMENTATIONS_SHOWN)
    clouds = [sample.inputs[:, :3].numpy() for sample in spread_samples(scored, Domain.TARGET, _SEGMENTATIONS_SHOWN)]
    shown = {"predicted": target.predictions, **({} if target.labels is None else {"true": target.labels})}
    return figures.segmentations(clouds, {title: labels[rows].numpy() for title, labels in shown.items()}, class_names)


def _histograms(outputs: Mapping[Domain, Outputs]) -> bytes:
    def of_each(name: str) -> dict[str, Any]:
        values = {domain.value: getattr(of_domain, name) for domain, of_domain in outputs.items()}
        return {domain: value.flatten().numpy() for domain, value in values.items() if isinstance(value, torch.Tensor)}

    return figures.histograms({name: of_each(name) for name in ("confidence", "novelty")})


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
    outputs, of_scenes = evaluation.outputs, evaluation.scene_confusions.get(Domain.TARGET)
    counts = _class_counts(outputs[Domain.TARGET], model)
    if of_scenes is not None and of_scenes.any():
        counts = ClassCounts(model.class_names, of_scenes.sum(0).tolist(), of_scenes.numpy())
    drawn = {
        "curves": figures.curves(metrics),
        "features": figures.feature_views(views.views, model.class_names),
        "histograms": _histograms(outputs),
    }
    if counts.confusion is not None:
        drawn["confusion"] = figures.confusion(counts.confusion, counts.names)
    if model.per_point and model.modality in ("points", "scenes"):
        drawn["segmentations"] = _segmentations(data, outputs[Domain.TARGET], model.class_names)

    preparation = preparation_of(model) if isinstance(data, FileDataModule) and model.modality != "scenes" else None
    least_sure = sorted(predictions, key=lambda row: row.confidence)[:_CARDS_SHOWN]
    most_novel = sorted((row for row in predictions if row.novelty is not None), key=lambda row: -(row.novelty or 0))[
        :_CARDS_SHOWN
    ]

    def named(row: Prediction) -> str:
        return "" if model.per_point else f"{row.class_name}, "

    unsure = [card_of(row, preparation, f"{named(row)}confidence {row.confidence:.0%}") for row in least_sure]
    novel = [card_of(row, preparation, f"{named(row)}novelty {row.novelty or 0:.2f}") for row in most_novel]
    places = {domain.value: _place(data, domain) for domain in Domain}
    write_text(folder / "report.html", report_page(folder.name, results, places, drawn, counts, unsure, novel))
    return drawn
