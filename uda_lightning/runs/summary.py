"""The lines with which a run or a test ends."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from uda_lightning.evaluation import findings


def closing_lines(results: Mapping[str, Any], warmed_up: Mapping[str, float] | None, folder: Path) -> Iterator[str]:
    is_per_point = findings.is_segmentation(results)
    score, name = ("miou", "mIoU") if is_per_point else ("accuracy", "accuracy")

    def scored(domain: str) -> str:
        count = results[f"{domain}_samples_scored"]
        unit = "sample" if (points := results.get(f"{domain}_points_scored")) is None else "scene"
        of_points = "" if points is None else f"{points:,} points of "
        return f"{results[f'{domain}_{score}']:.1%} on {of_points}{count:,} {unit}{'s' * (count != 1)}"

    # Alone, the source's score would be taken for a verdict, and it can be lower for the better model.
    if f"source_{score}" in results and f"target_{score}" in results:
        yield f"Source {name}: {scored('source')}"
    if f"target_{score}" in results:
        if warmed_up is not None:
            yield f"Target {name} after warm-up: {warmed_up[f'target_{score}']:.1%}"
        balanced = "" if is_per_point else f", balanced {results['target_balanced_accuracy']:.1%}"
        mark = " (oracle: target labels were used)" if results["oracle"] else ""
        yield f"Target {name}{' after adaptation' if warmed_up else ''}: {scored('target')}{balanced}{mark}"
        if "target_h_score" in results:
            known, recall, both = (
                results[f"target_{name}"] for name in ("known_accuracy", "unknown_recall", "h_score")
            )
            yield f"Known-class accuracy {known:.1%}, unknown recall {recall:.1%}, H-score {both:.1%}"
    yield from findings.scenes(results)
    yield from findings.given_labels(results)
    yield from () if warmed_up else findings.changes(results)
    yield from findings.never_predicted(results)
    yield from () if f"target_{score}" in results else findings.next_steps(results)
    yield from findings.copy_warnings(results.get("copies_of_source"))
    for domain, count in results.get("removed_points", {}).items():
        if count:
            yield f"Removed {count:,} stray or invalid point{'s' * (count != 1)} from the {domain}."
    for title, file in (("Predictions", "predictions.csv"), ("Report", "report.html")):
        if (folder / file).exists():
            yield f"{title}: {folder / file}"
    yield f"Run folder: {folder}"
