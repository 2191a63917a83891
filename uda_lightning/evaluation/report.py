"""A run's report: what was found first, and then the evidence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from uda_lightning.evaluation import findings
from uda_lightning.evaluation.pages import Card, beside, bullets, cards, image, page, paragraph, section, table

_SCORES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "miou": "mIoU",
    "known_accuracy": "Known accuracy",
    "unknown_recall": "Unknown recall",
    "h_score": "H-score",
}
_ABOUT_NOVEL = "Look here for broken files and new classes."
_FROM_SOME_TILES = "These are counts of voxels in a sample of the tiles."
_SIGNALS = (
    "Information is high when the answers are both sure and varied.",
    "The nuclear norm measures much the same, from 0 to 1.",
    "Churn is the share of answers that changed since the validation before.",
    "Training raises the first two by itself, so they show a collapse but cannot show that a model is right.",
    "Among the schedules, lambda is the strength of adaptation, and a share is the part of a domain that is used.",
)


class ClassCounts(NamedTuple):
    """Of the part of the target that is scored."""

    names: Sequence[str]
    predicted: Sequence[int]
    confusion: NDArray | None


def _data_table(results: Mapping[str, Any], places: Mapping[str, str]) -> str:
    scores = [score for score in _SCORES if f"source_{score}" in results or f"target_{score}" in results]

    def row(domain: str) -> Iterator[str]:
        sizes = results["splits"].get(domain, {})
        yield from (domain.capitalize(), places[domain], ", ".join(f"{size:,} {name}" for name, size in sizes.items()))
        missing = "" if f"{domain}_accuracy" in results or not sizes else "no labels"
        yield from (f"{results[key]:.1%}" if (key := f"{domain}_{score}") in results else missing for score in scores)

    return table(
        ["", "Data", "Tiles" if "voxel_size" in results else "Samples", *map(_SCORES.__getitem__, scores)],
        [list(row(name)) for name in places],
    )


def _class_table(counts: ClassCounts, shares: Mapping[str, float]) -> str:
    columns: dict[str, Iterable[object]] = {"Class": counts.names}
    if shares:
        columns["Estimated share"] = [f"{shares[name]:.1%}" if name in shares else "" for name in counts.names]
    columns["Predicted"] = counts.predicted
    if counts.confusion is not None:
        columns["True"] = sizes = counts.confusion.sum(1)
        hits = counts.confusion.diagonal()
        columns["Accuracy"] = [f"{hit / size:.1%}" if size else "" for hit, size in zip(hits, sizes, strict=False)]
    return table(list(columns), zip(*columns.values(), strict=False))


def report_page(
    run_name: str,
    results: Mapping[str, Any],
    places: Mapping[str, str],
    figures: Mapping[str, bytes],
    counts: ClassCounts,
    unsure: Sequence[Card],
    novel: Sequence[Card],
) -> str:
    oracle = "Oracle: target labels were used, so this is not unsupervised adaptation."
    chosen = f"Checkpoint: {results['checkpoint_rule']} (after {results['epoch'] + 1} epochs). Seed {results['seed']}."
    chosen += f" The target is scored on its {results['target_scored_on']} split." * ("target_accuracy" in results)
    found = [
        *findings.scenes(results),
        *findings.given_labels(results),
        *findings.changes(results),
        *findings.classes(results),
    ]
    found += findings.copy_warnings(results.get("copies_of_source"))
    shares = results.get("target_class_shares", {})
    about_shares = "The estimated shares are of the target's training split. For point clouds they are rough."
    segmentations = image(figures.get("segmentations"), "Target clouds, coloured by their predicted labels")
    return page(
        f"{results['method']}: {run_name}",
        paragraph(oracle * results["oracle"], is_notice=True),
        _data_table(results, places),
        paragraph(chosen),
        section("What was found", bullets(found)) if found else "",
        section("What to do next", bullets(findings.next_steps(results))),
        section("Segmentations", segmentations) if segmentations else "",
        section(
            "Target classes",
            paragraph(about_shares * bool(shares)),
            paragraph(_FROM_SOME_TILES * ("voxel_size" in results and counts.confusion is None)),
            beside(_class_table(counts, shares), image(figures.get("confusion"), "Confusion matrix")),
        ),
        section(
            "Confidence and novelty",
            paragraph("Confidence is the probability of the answer. A model can be confident and wrong."),
            paragraph("Novelty is higher the less a sample is like any class of the source."),
            image(figures["histograms"], "Histograms of confidence and novelty"),
        ),
        section("Least confident target samples", cards(unsure)),
        section("Most novel target samples", paragraph(_ABOUT_NOVEL), cards(novel)) if novel else "",
        section(
            "Features",
            paragraph(
                "Each view shows the first two principal components of its own moment. Above, the colour is the "
                "domain. Below, it is the source's true class and the target's predicted one."
            ),
            image(figures["features"], "Source and target features"),
        ),
        section("Training", image(figures["curves"], "Curves by epoch"), bullets(_SIGNALS)),
    )
