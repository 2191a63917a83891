"""Tells which of two models is the more accurate on one target, with as few labels as that takes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from uda_lightning.data.catalog import Sample
from uda_lightning.data.label_tables import LabelRow, file_of, label_folders, one_label_each, read_label_rows
from uda_lightning.errors import DataError, require
from uda_lightning.estimation import UNKNOWN
from uda_lightning.evaluation.decisions import Difference, commonest_changes, paired_difference
from uda_lightning.inference.labelled_sample import finds_unknown, require_classifier, true_class
from uda_lightning.inference.labelling import SamplesToLabel
from uda_lightning.inference.loading import Model, loaded
from uda_lightning.inference.prediction import Input, input_list, predict, preparation_of, was_given_label
from uda_lightning.inference.results import Prediction
from uda_lightning.methods import AdaptationModule

Key = Sample | int | None


@dataclass(frozen=True)
class Comparison:
    """How a second model's answers differ from a first one's.

    Attributes:
        total: The samples compared. Those whose labels either model was trained on are left out.
        differing: How many of them get different answers.
        changes: The commonest changes, each with `from`, `to` and `count`.
        to_label: A random sample of the differing ones that have no label yet, in random order.
        checked: How many of the differing ones have a label.
        difference: With labels, the second's accuracy minus the first's, its 95% interval and the verdict.
    """

    total: int
    differing: int
    changes: list[dict[str, str | int]]
    to_label: SamplesToLabel
    checked: int = 0
    difference: Difference | None = None

    @property
    def share_differing(self) -> float:
        """The share of the samples on which the two models disagree."""
        return self.differing / self.total

    def lines(self) -> Iterator[str]:
        """The comparison as the command prints it."""
        yield f"The answers differ on {self.differing:,} of {self.total:,} samples ({self.share_differing:.1%})."
        for change in self.changes:
            yield f"  {change['from']} -> {change['to']}: {change['count']:,}"
        if self.difference is not None:
            estimate, (low, high), verdict = self.difference
            yield (
                f"On {self.checked:,} of those there is a label. The second model's accuracy minus the first's is "
                f"{100 * estimate:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})."
            )
            subject = "there are" if verdict == "not enough labels" else "the second model is"
            yield f"Verdict: {subject} {verdict}."


def _key(prediction: Prediction) -> Key:
    return prediction.index if prediction.path is None else Sample(prediction.path.resolve(), prediction.index)


def _answers(model: AdaptationModule, inputs: list[Input], quiet: bool) -> dict[Key, Prediction | None]:
    """None for a sample whose label the model was given."""
    results = predict(model, inputs, quiet=quiet)
    if not results:
        raise DataError("\n".join(results.errors[:10]))
    given = was_given_label(model, results)
    return {_key(result): None if is_given else result for result, is_given in zip(results, given, strict=True)}


def _label_rows(table: Path, class_names: list[str], inputs: list[Input]) -> dict[Key, LabelRow]:
    folders = label_folders(table, list(dict.fromkeys(Path(one) for one in inputs if isinstance(one, str | PathLike))))
    return one_label_each(
        (Sample(file_of(row, folders).resolve(), row.row) if row.path else row.row, row)
        for row in read_label_rows(table, class_names)
    )


def compare(
    first: Model,
    second: Model,
    inputs: Input | Iterable[Input],
    labels: str | PathLike[str] | None = None,
    count: int = 100,
    quiet: bool = False,
) -> Comparison:
    """Compare two models on one target.

    Args:
        first: A checkpoint's path or a loaded model, such as the unadapted one.
        second: The model that the verdict is about.
        inputs: The whole target, as for `predict`.
        labels: A CSV with the classes of a random sample of the inputs, or of those on which the models differ.
        count: The most samples that `to_label` holds.
        quiet: Show no progress.

    Returns:
        How the answers differ, the samples to label and, with labels, the difference in accuracy.

    Example:
        >>> compare("source_only.ckpt", "last.ckpt", "scans/").to_label.to_csv("check.csv")
        >>> compare("source_only.ckpt", "last.ckpt", "scans/", labels="check.csv").difference.verdict
    """
    require(count >= 1, "count must be at least 1.")
    models = loaded(first), loaded(second)
    for model in models:
        require_classifier(model, "compare")
    preparation = preparation_of(models[1])
    require(preparation_of(models[0]).kind == preparation.kind, "One model is for images and the other for clouds.")
    listed = input_list(inputs, preparation)
    names = list(dict.fromkeys(name for model in models for name in model.class_names))
    rows = {} if labels is None else _label_rows(Path(labels), names, listed)
    truth = {key: true_class(row, names, any(map(finds_unknown, models))) for key, row in rows.items()}

    before, after = (_answers(model, listed, quiet) for model in models)
    if stray := [row for key, row in rows.items() if key not in before]:
        raise DataError(f"{stray[0].place} names a sample that is not among the inputs, or that could not be read.")
    pairs = {key: (old, new) for key, old in before.items() if old and (new := after.get(key))}
    require(pairs, "The models were trained on the labels of all these inputs, so nothing is left to compare.")
    differing = {key: (old, new) for key, (old, new) in pairs.items() if old.class_name != new.class_name}
    changes = commonest_changes((str(old.class_name), str(new.class_name)) for old, new in differing.values())
    unchecked = [new for key, (_, new) in differing.items() if key not in truth]
    drawn = [unchecked[row] for row in np.random.default_rng(0).permutation(len(unchecked))[:count]]
    # Whoever labels them should not know either model's answer.
    to_label, checked = SamplesToLabel(drawn, preparation, names, shows_guesses=False), len(differing) - len(unchecked)
    if labels is None:
        return Comparison(len(pairs), len(differing), changes, to_label)

    def right_answers(side: int) -> int:
        # A model that lacks the class is right to call the sample unknown.
        known = models[side].class_names
        return sum(
            pair[side].class_name == (truth[key] if truth[key] in known else UNKNOWN)
            for key, pair in differing.items()
            if key in truth
        )

    difference = paired_difference(right_answers(1), right_answers(0), checked, len(differing), len(pairs))
    return Comparison(len(pairs), len(differing), changes, to_label, checked, difference)
