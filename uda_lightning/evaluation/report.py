"""A run's report as one HTML page that needs no other file and no network."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from numpy.typing import NDArray

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em; }
img { max-width: 100% } h2 { margin-top: 1.6em }
table { border-collapse: collapse }
td, th { padding: .15em 1.2em .15em 0; text-align: left; border-bottom: 1px solid #ddd }
.beside { display: flex; flex-wrap: wrap; gap: 1.5em; align-items: flex-start }
figure { width: 170px; margin: 0; font-size: 12px; overflow-wrap: anywhere } small { color: #666 }
.oracle { background: #fff3cd; padding: .6em 1em }
"""


class UnsureSample(NamedTuple):
    sample: str
    class_name: str
    confidence: float
    picture: bytes | None


def _image(png: bytes | None, description: str) -> str:
    return (
        "" if png is None else f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def _missing(results: Mapping[str, Any], domain: str) -> str:
    return "" if f"{domain}_accuracy" in results else "no labels"


def _class_table(
    class_names: Sequence[str], predicted: Sequence[int], shares: Mapping[str, float], confusion: NDArray | None
) -> str:
    columns: dict[str, Iterable[object]] = {"Class": class_names}
    if shares:
        columns["Estimated share"] = [f"{shares[name]:.1%}" if name in shares else "" for name in class_names]
    columns["Predicted"] = predicted
    if confusion is not None:
        columns["True"] = sizes = confusion.sum(1)
        columns["Accuracy"] = [
            f"{hits / size:.1%}" if size else "" for hits, size in zip(confusion.diagonal(), sizes, strict=False)
        ]
    return _table(list(columns), zip(*columns.values(), strict=False))


def report_page(
    run_name: str,
    results: Mapping[str, Any],
    figures: Mapping[str, bytes],
    class_names: Sequence[str],
    predicted: Sequence[int],
    confusion: NDArray | None,
    unsure: Sequence[UnsureSample],
) -> str:
    """Every name from a user's files is escaped."""
    scores = [
        score
        for score in ("accuracy", "balanced_accuracy", "miou", "known_accuracy", "unknown_recall", "h_score")
        if f"source_{score}" in results or f"target_{score}" in results
    ]
    summary = _table(
        ["", *(score.replace("_", " ").capitalize().replace("Miou", "mIoU").replace("H s", "H-s") for score in scores)],
        (
            [
                domain.capitalize(),
                *(
                    f"{results[f'{domain}_{score}']:.1%}"
                    if f"{domain}_{score}" in results
                    else _missing(results, domain)
                    for score in scores
                ),
            ]
            for domain in ("source", "target")
        ),
    )
    title = escape(f"{results['method']}: {run_name}")
    oracle = '<p class="oracle">Oracle: target labels were used, so this is not unsupervised adaptation.</p>'
    scored_on = f"The target is scored on its {results['target_scored_on']} split."
    shares = results.get("target_class_shares", {})
    about_shares = "<p>The estimated shares are of the target's training split, and were found without labels.</p>"
    cards = "".join(
        f"<figure>{_image(sample.picture, 'A target sample')}<figcaption><b>{escape(sample.class_name)}</b> "
        f"{sample.confidence:.0%}<br><small>{escape(sample.sample)}</small></figcaption></figure>"
        for sample in unsure
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style></head><body>
<h1>{title}</h1>
{oracle if results["oracle"] else ""}
<p>Checkpoint: {escape(results["checkpoint_rule"])} (after {results["epoch"] + 1} epochs). Seed {results["seed"]}.
{scored_on if "target_accuracy" in results else ""}</p>
{summary}
<h2>Training</h2>{_image(figures["curves"], "Curves by epoch")}
<h2>Features</h2><p>Each view shows the first two principal components of its own moment.</p>
{_image(figures["features"], "Source and target features")}
<h2>Target classes</h2>{about_shares if shares else ""}
<div class="beside">{_class_table(class_names, predicted, shares, confusion)}
{_image(figures.get("confusion"), "Confusion matrix")}</div>
<h2>Least confident target samples</h2><div class="beside">{cards}</div>
</body></html>
"""
