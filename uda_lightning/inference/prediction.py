"""Prediction on files or arrays, prepared as the target was in training."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from uda_lightning.data.cache import content_hash
from uda_lightning.data.catalog import Sample, find_files
from uda_lightning.data.files import are_among
from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.data.images.readers import IMAGE_SUFFIXES
from uda_lightning.data.points.array_files import OpenStack
from uda_lightning.data.points.arrays import from_array
from uda_lightning.data.points.columns import parse_layout
from uda_lightning.data.points.preparation import PointPreparation
from uda_lightning.data.points.readers import POINT_SUFFIXES, read_cloud, stacked_rows, warn_if_organised
from uda_lightning.data.points.records import cloud_identity
from uda_lightning.data.workers import attempt_all
from uda_lightning.errors import CheckpointError, DataError, reading, require
from uda_lightning.inference.loading import Model, loaded
from uda_lightning.inference.results import Prediction, Predictions
from uda_lightning.inference.suspicions import Suspicions
from uda_lightning.methods import AdaptationModule
from uda_lightning.terminal import quietly

Input = str | PathLike[str] | NDArray | Tensor | Image.Image
Preparation = PointPreparation | ImagePreparation


class _Prepared(NamedTuple):
    inputs: NDArray
    identity: int | None
    points: NDArray | None = None
    nearest: NDArray | None = None  # for each original point the nearest sampled one, or -1 if it was removed
    removed_points: int = 0


def preparation_of(model: AdaptationModule) -> Preparation:
    settings = dict(model.preprocessing or {})
    if not settings:
        raise CheckpointError(
            "This model was trained on your own Datasets, so it does not know how to prepare a file. "
            "Prepare a batch as they do, and call model(batch)."
        )
    try:
        return (PointPreparation if settings.pop("kind") == PointPreparation.kind else ImagePreparation)(**settings)
    except (TypeError, KeyError) as error:
        raise CheckpointError("The checkpoint's preprocessing is damaged.") from error


def label_ids(model: AdaptationModule) -> tuple[NDArray[np.int64], int]:
    """A segmentation model's ids, and the one that stands for no label: -1, unless that is taken."""
    are_ids = all(name.lstrip("-").isdigit() for name in model.class_names)  # a Dataset's parts may have names
    ids = np.array([int(name) for name in model.class_names]) if are_ids else np.arange(model.num_classes)
    return ids, min(-1, int(ids.min()) - 1)


def _prepare(
    item: Sample | tuple[int, NDArray | Image.Image], preparation: Preparation, per_point: bool, stack: OpenStack
) -> _Prepared:
    name = item if isinstance(item, Sample) else f"input {item[0]}"
    if isinstance(preparation, ImagePreparation):
        with nullcontext() if isinstance(item, Sample) else reading(name):  # a file's errors already name it
            inputs = preparation(item.path if isinstance(item, Sample) else item[1]).numpy()
        return _Prepared(inputs, content_hash(item.path.read_bytes()) if isinstance(item, Sample) else None)

    cloud = read_cloud(item.path, item.row, None, preparation.columns, stack) if isinstance(item, Sample) else None
    with reading(name):
        cloud = cloud or from_array(np.asarray(item[1]), None, parse_layout(preparation.columns))
        prepared = preparation(cloud)
    if not per_point:
        return _Prepared(prepared.points, cloud_identity(cloud), removed_points=prepared.removed_points)
    from scipy.spatial import KDTree

    kept = prepared.kept
    nearest = np.full(len(kept), -1, np.int32)
    nearest[kept] = KDTree(prepared.originals).query(cloud.points[kept], workers=torch.get_num_threads())[1]
    return _Prepared(prepared.points, None, cloud.points, nearest, prepared.removed_points)


def find_samples(location: Path, preparation: Preparation) -> Iterator[Sample | DataError]:
    is_points = isinstance(preparation, PointPreparation)
    suffixes, errors = POINT_SUFFIXES if is_points else IMAGE_SUFFIXES, list[DataError]()
    paths = find_files(location, suffixes, errors) if location.is_dir() else [location]
    yield from errors
    if not paths:
        yield DataError(f"{location} has no {'point clouds' if is_points else 'images'}.")
    columns = preparation.columns if isinstance(preparation, PointPreparation) else None
    rows_by_file = {}
    for path in paths:
        try:
            rows = rows_by_file[path] = stacked_rows(path, columns) if is_points else None
        except DataError as error:
            yield error
        else:
            yield from [Sample(path)] if rows is None else (Sample(path, row) for row in range(len(rows)))
    warn_if_organised(rows_by_file, columns)


def predict_each(
    model: AdaptationModule,
    items: Sequence[Sample | tuple[int, NDArray | Image.Image]],
    min_confidence: float = 0.0,
    preparation: Preparation | None = None,
) -> Iterator[Prediction | DataError]:
    """Samples pass through the network one at a time, so that no result depends on its neighbours, even by rounding."""
    require(0 <= min_confidence <= 1, "min_confidence is a probability, from 0 to 1.")
    stack = OpenStack()
    prepare = partial(
        _prepare, preparation=preparation or preparation_of(model), per_point=model.per_point, stack=stack
    )
    was_training = model.training
    model.eval()
    try:
        for item, prepared in zip(items, attempt_all(prepare, items, "Predicting"), strict=True):
            if isinstance(prepared, DataError):
                yield prepared
                continue
            path, index = (item.path, item.row) if isinstance(item, Sample) else (None, item[0])
            yield _predict_one(model, prepared, path, index, min_confidence)
    finally:
        stack.close()
        model.train(was_training)


def predict_or_raise(
    model: AdaptationModule, items: Sequence[Sample | tuple[int, NDArray | Image.Image]]
) -> Iterator[Prediction]:
    """As `predict_each`, but the first input that cannot be read stops it."""
    for result in predict_each(model, items):
        if isinstance(result, DataError):
            raise result
        yield result


@torch.no_grad()
def _predict_one(
    model: AdaptationModule, prepared: _Prepared, path: Path | None, index: int | None, min_confidence: float
) -> Prediction:
    inputs = torch.from_numpy(prepared.inputs)[None].to(model.device, model.classifier.weight.dtype)
    outputs, of_backbone = model.assess_with_backbone(inputs)
    probabilities = outputs["logits"][0].float().softmax(-1).cpu().numpy()
    features = outputs["features"][0].float().cpu().numpy()
    confidence, classes = probabilities.max(-1), probabilities.argmax(-1)
    novelty = outputs["novelty"].item() if "novelty" in outputs else None
    if prepared.nearest is None:
        name = model.class_of(probabilities, novelty)
        answer = name if confidence >= min_confidence or name not in model.class_names else None
        return Prediction(
            path,
            index,
            answer,
            float(confidence),
            probabilities,
            features,
            removed_points=prepared.removed_points,
            novelty=novelty,
            backbone_features=of_backbone[0].float().cpu().numpy(),
            identity=prepared.identity,
        )
    ids, no_label = label_ids(model)
    # A removed point's index of -1 finds the entry that is appended here.
    labels = np.append(np.where(confidence >= min_confidence, ids[classes], no_label), no_label)[prepared.nearest]
    point_confidence = np.append(confidence, np.float32(0))[prepared.nearest]
    commonest = model.class_names[np.bincount(classes).argmax()]
    return Prediction(
        path,
        index,
        commonest,
        float(confidence.mean()),
        probabilities.mean(0),
        features,
        prepared.points,
        labels,
        point_confidence,
        prepared.removed_points,
        novelty,
    )


def was_given_label(model: AdaptationModule, results: Sequence[Prediction]) -> NDArray[np.bool_]:
    """Which of these samples the model was trained on with a target label."""
    given = model.source_summary.get("labelled_identities", torch.zeros(0, dtype=torch.long))
    return are_among([result.identity or 0 for result in results], given)


def input_list(inputs: Input | Iterable[Input], preparation: Preparation) -> list[Input]:
    is_points = isinstance(preparation, PointPreparation)
    ndim = 2 + parse_layout(preparation.columns).is_organised if is_points else 3  # type: ignore[union-attr]
    is_single = isinstance(inputs, str | PathLike | Image.Image) or getattr(inputs, "ndim", ndim + 1) <= ndim
    return [inputs] if is_single else list(inputs)  # type: ignore[arg-type, list-item]


def predict(
    model: Model,
    inputs: Input | Iterable[Input],
    min_confidence: float = 0.0,
    columns: str | None = None,
    remove_strays: bool | None = None,
    quiet: bool = False,
) -> Predictions:
    """Classify or segment files, folders or arrays. An unreadable input is reported and costs no other result.

    Args:
        model: A checkpoint's path, or a loaded model, which is run on the device it is on.
        inputs: One or many of: a path, a raw cloud `(N, 3)` or stack `(n, N, 3)`, a PIL image or an image array.
        min_confidence: Abstain below this probability.
        columns: The layout of text, raw .bin and plain arrays, such as "id,x,y,z". The target's, unless given.
        remove_strays: Whether to drop zero-filled returns, LAS noise and far outliers. By default as in training.
        quiet: Show no progress.
    """
    model = loaded(model)
    preparation = preparation_of(model)
    if isinstance(preparation, PointPreparation):
        preparation = replace(
            preparation,
            columns=preparation.columns if columns is None else columns,
            remove_strays=preparation.remove_strays if remove_strays is None else remove_strays,
        )
    else:
        require(columns is None and remove_strays is None, "columns and remove_strays are for models of point clouds.")
    found: list = []
    for place, given in enumerate(input_list(inputs, preparation)):
        if isinstance(given, str | PathLike):
            found += find_samples(Path(given), preparation)
        else:
            found.append((place, given.detach().cpu().numpy() if isinstance(given, Tensor) else given))
    results = [item for item in found if isinstance(item, DataError)]
    items = [item for item in found if not isinstance(item, DataError)]
    with quietly(quiet):
        results += predict_each(model, items, min_confidence, preparation)  # type: ignore[arg-type]
    errors = [str(result) for result in results if isinstance(result, DataError)]
    predictions = Predictions(
        (result for result in results if isinstance(result, Prediction)), model.class_names, errors
    )
    if predictions.errors:
        warnings.warn("\n".join(predictions.errors[:10]), stacklevel=2)
    Suspicions(model, predictions).warn()
    return predictions
