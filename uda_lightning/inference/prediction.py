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
from uda_lightning.data.classes import are_ids
from uda_lightning.data.files import are_among
from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.data.images.readers import IMAGE_SUFFIXES
from uda_lightning.data.points.array_files import OpenStack
from uda_lightning.data.points.arrays import from_array
from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.points.columns import parse_layout
from uda_lightning.data.points.preparation import PointPreparation
from uda_lightning.data.points.readers import POINT_SUFFIXES, read_cloud, stacked_rows, warn_if_organised
from uda_lightning.data.points.records import cloud_identity
from uda_lightning.data.scenes.preparation import ScenePreparation
from uda_lightning.data.workers import attempt_all
from uda_lightning.errors import CheckpointError, DataError, reading, require
from uda_lightning.inference.loading import Model, loaded
from uda_lightning.inference.results import PointAnswers, Prediction, Predictions
from uda_lightning.inference.scenes import label_scene
from uda_lightning.inference.suspicions import Suspicions
from uda_lightning.methods import AdaptationModule
from uda_lightning.terminal import quietly

Input = str | PathLike[str] | NDArray | Tensor | Image.Image
Item = Sample | tuple[int, NDArray | Image.Image]  # a file, or an array with its place among the inputs
Preparation = PointPreparation | ScenePreparation | ImagePreparation
_PREPARATIONS = {kind.kind: kind for kind in (PointPreparation, ScenePreparation, ImagePreparation)}
_BATCH_POINTS, _BATCH_IMAGES = 8192, 8
_GPU_BATCHES = 8  # times as large
_HELD_POINTS = 1 << 22  # the original points that segmented clouds may bring to one batch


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
        return _PREPARATIONS[settings.pop("kind")](**settings)
    except (TypeError, KeyError) as error:
        raise CheckpointError("The checkpoint's preprocessing is damaged.") from error


def is_for_scenes(model: AdaptationModule) -> bool:
    return (model.preprocessing or {}).get("kind") == ScenePreparation.kind


def label_ids(model: AdaptationModule) -> tuple[int, ...]:
    """What a segmentation model writes for each class."""
    if model.preprocessing and is_for_scenes(model):
        return tuple(model.preprocessing["label_ids"])
    # A Dataset's parts may have names.
    return tuple(map(int, model.class_names) if are_ids(model.class_names) else range(model.num_classes))


def _name(item: Item) -> Sample | str:
    return item if isinstance(item, Sample) else f"input {item[0]}"


def _place(item: Item) -> tuple[Path | None, int | None]:
    return (item.path, item.row) if isinstance(item, Sample) else (None, item[0])


def _cloud(item: Item, preparation: PointPreparation | ScenePreparation, stack: OpenStack) -> Cloud:
    if isinstance(item, Sample):
        return read_cloud(item.path, item.row, None, preparation.columns, stack, bool(preparation.attributes))
    with reading(_name(item)):
        return from_array(np.asarray(item[1]), None, parse_layout(preparation.columns))


def _prepare(
    item: Item, preparation: PointPreparation | ImagePreparation, per_point: bool, stack: OpenStack
) -> _Prepared:
    if isinstance(preparation, ImagePreparation):
        with nullcontext() if isinstance(item, Sample) else reading(_name(item)):  # a file's errors already name it
            inputs = preparation(item.path if isinstance(item, Sample) else item[1]).numpy()
        return _Prepared(inputs, content_hash(item.path.read_bytes()) if isinstance(item, Sample) else None)

    cloud = _cloud(item, preparation, stack)
    with reading(_name(item)):
        prepared = preparation(cloud)
    if not per_point:
        return _Prepared(prepared.points, cloud_identity(cloud), removed_points=prepared.removed_points)
    from scipy.spatial import KDTree

    kept = prepared.kept
    nearest = np.full(len(kept), -1, np.int32)
    nearest[kept] = KDTree(prepared.originals).query(cloud.points[kept], workers=torch.get_num_threads())[1]
    return _Prepared(prepared.points, None, cloud.points, nearest, prepared.removed_points)


def find_samples(location: Path, preparation: Preparation) -> Iterator[Sample | DataError]:
    is_points = not isinstance(preparation, ImagePreparation)
    suffixes, errors = POINT_SUFFIXES if is_points else IMAGE_SUFFIXES, list[DataError]()
    paths = find_files(location, suffixes, errors) if location.is_dir() else [location]
    yield from errors
    if not paths:
        yield DataError(f"{location} has no {'point clouds' if is_points else 'images'}.")
    columns = None if isinstance(preparation, ImagePreparation) else preparation.columns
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
    model: AdaptationModule, items: Sequence[Item], min_confidence: float = 0.0, preparation: Preparation | None = None
) -> Iterator[Prediction | DataError]:
    """A result for each item, in order. None depends on the others, beyond rounding."""
    require(0 <= min_confidence <= 1, "min_confidence is a probability, from 0 to 1.")
    stack, preparation, was_training = OpenStack(), preparation or preparation_of(model), model.training
    model.eval()
    try:
        if isinstance(preparation, ScenePreparation):
            yield from (_predict_scene(model, item, preparation, stack, min_confidence) for item in items)
            return
        prepare = partial(_prepare, preparation=preparation, per_point=model.per_point, stack=stack)
        size = _BATCH_IMAGES if isinstance(preparation, ImagePreparation) else _BATCH_POINTS // preparation.num_points
        size *= 1 if model.device.type == "cpu" else _GPU_BATCHES
        for batch in _batches(zip(items, attempt_all(prepare, items, "Predicting"), strict=True), size):
            readable = [(item, prepared) for item, prepared in batch if not isinstance(prepared, DataError)]
            results = iter(_predict_batch(model, readable, min_confidence) if readable else ())
            yield from (prepared if isinstance(prepared, DataError) else next(results) for _, prepared in batch)
    finally:
        stack.close()
        model.train(was_training)


def predict_or_raise(model: AdaptationModule, items: Sequence[Item]) -> Iterator[Prediction]:
    """As `predict_each`, but the first input that cannot be read stops it."""
    for result in predict_each(model, items):
        if isinstance(result, DataError):
            raise result
        yield result


def _batches(
    pairs: Iterable[tuple[Item, _Prepared | DataError]], size: int
) -> Iterator[list[tuple[Item, _Prepared | DataError]]]:
    batch, held = [], 0
    for item, prepared in pairs:
        batch.append((item, prepared))
        held += 0 if isinstance(prepared, DataError) or prepared.points is None else len(prepared.points)
        if len(batch) >= size or held > _HELD_POINTS:
            yield batch
            batch, held = [], 0
    yield batch


@torch.no_grad()
def _predict_batch(
    model: AdaptationModule, batch: list[tuple[Item, _Prepared]], min_confidence: float
) -> list[Prediction]:
    inputs = torch.from_numpy(np.stack([prepared.inputs for _, prepared in batch]))
    outputs, of_backbone = model.assess_with_backbone(inputs.to(model.device, model.classifier.weight.dtype))
    novelties = outputs["novelty"].tolist() if "novelty" in outputs else [None] * len(batch)
    tensors = (
        outputs["logits"].float().softmax(-1),
        outputs["features"],
        of_backbone[:, :0] if model.per_point else of_backbone,
    )
    results = []
    for (item, prepared), novelty, probabilities, features, own in zip(
        batch, novelties, *(tensor.float().cpu().numpy() for tensor in tensors), strict=True
    ):
        confidence, classes = probabilities.max(-1), probabilities.argmax(-1)
        if prepared.points is not None and prepared.nearest is not None:
            answers = PointAnswers(
                classes, confidence, probabilities.mean(0), features, prepared.points, prepared.nearest
            )
            result = _segmented(model, item, answers, min_confidence)
        else:
            name = model.class_of(probabilities, novelty)
            answer = name if confidence >= min_confidence or name not in model.class_names else None
            result = Prediction(*_place(item), answer, float(confidence), probabilities, features)
            result.backbone_features, result.identity = own, prepared.identity
        result.removed_points, result.novelty = prepared.removed_points, novelty
        results.append(result)
    return results


def _predict_scene(
    model: AdaptationModule, item: Item, preparation: ScenePreparation, stack: OpenStack, min_confidence: float
) -> Prediction | DataError:
    try:
        cloud = _cloud(item, preparation, stack)
        with reading(_name(item)):
            scene, voxels = preparation(cloud)
    except DataError as error:
        return error
    answers = label_scene(model, scene, preparation.num_points, cloud.points, voxels)
    return replace(_segmented(model, item, answers, min_confidence), removed_points=int((voxels < 0).sum()))


def _segmented(model: AdaptationModule, item: Item, answers: PointAnswers, min_confidence: float) -> Prediction:
    classes, confidence, probabilities, features, points, owners = answers
    commonest, ids = model.class_names[np.bincount(classes).argmax()], label_ids(model)
    result = Prediction(
        *_place(item), commonest, float(confidence.mean()), probabilities, features, points, label_ids=ids
    )
    # A removed point's owner of -1 finds the entry that is appended here.
    labels = np.where(confidence >= min_confidence, np.array(ids)[classes], result.no_label)
    result.point_labels = np.append(labels, result.no_label)[owners]
    result.point_confidence = np.append(confidence, np.float32(0))[owners]
    return result


def was_given_label(model: AdaptationModule, results: Sequence[Prediction]) -> NDArray[np.bool_]:
    """Which of these samples the model was trained on with a target label."""
    given = model.source_summary.get("labelled_identities", torch.zeros(0, dtype=torch.long))
    return are_among([result.identity or 0 for result in results], given)


def input_list(inputs: Input | Iterable[Input], preparation: Preparation) -> list[Input]:
    is_points = not isinstance(preparation, ImagePreparation)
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

    Returns:
        A list with one result for each readable sample, in order. Its `errors` name the others.

    Example:
        >>> predict("last.ckpt", "scans/").to_csv("predictions.csv")
    """
    model = loaded(model)
    preparation = preparation_of(model)
    if not isinstance(preparation, ImagePreparation):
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
