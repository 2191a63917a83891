"""A benchmark's table, as Markdown, CSV and LaTeX."""

import hashlib
import html
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from uda_lightning.writing import write_csv, write_text

MEAN = "mean"
_TABLES, _CHECKSUMS = ("table.md", "table.csv", "table.tex"), ".table_checksums"
Figures = Mapping[str, Mapping[str, float]]  # percentages by method, then by scenario or MEAN
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "→": r"$\to$",
}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"} | {
    special: f"\\{special}" for special in "&%$#_{}"
}


class Result(NamedTuple):
    scenario: str
    method: str
    last: float
    label_free: float
    best: float
    seconds: float
    oracle: bool


class _Row(NamedTuple):
    scenario: str
    method: str
    seeds: int
    scores: list[tuple[float | None, float | None]]  # mean and deviation in percent: last, label-free, best
    minutes: float | None
    published: float | None


def _summary(values: list[float]) -> tuple[float | None, float | None]:
    return statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None


def _rows(results: Sequence[Result], scenarios: list[str], methods: list[str], published: Figures) -> Iterator[_Row]:
    for scenario in [*scenarios, MEAN] if len(scenarios) > 1 else scenarios:
        for method in dict.fromkeys([*methods, *published]):
            own = [result for result in results if result.method == method]
            groups = [
                [run for run in own if run.scenario == name] for name in (scenarios if scenario == MEAN else [scenario])
            ]
            # A mean needs every scenario, so it takes as many seeds as they all have.
            seeds = list(zip(*groups, strict=False))
            figure = published.get(method, {}).get(scenario)
            if seeds or figure is not None:
                columns = [
                    [100 * statistics.fmean(getattr(run, name) for run in runs) for runs in seeds]
                    for name in ("last", "label_free", "best")
                ]
                minutes = statistics.fmean(run.seconds / 60 for runs in seeds for run in runs) if seeds else None
                marked = (
                    f"{method} (oracle)"
                    if any(run.oracle for run in own) and "oracle" not in method.lower()
                    else method
                )
                yield _Row(scenario, marked, len(seeds), [_summary(column) for column in columns], minutes, figure)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def _checksums(folder: Path) -> dict[Path, str]:
    paths = [folder / name for name in _TABLES]
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()}


def edited_tables(folder: Path) -> list[Path]:
    """The files that `write_tables` would replace, and that are not as it left them."""
    written = (folder / _CHECKSUMS).read_text(encoding="utf-8").split() if (folder / _CHECKSUMS).exists() else []
    return [path for path, checksum in _checksums(folder).items() if checksum not in written]


def write_tables(
    folder: Path,
    results: Sequence[Result],
    scenarios: list[str],
    methods: list[str],
    published: Figures,
    score: str,
    label_free_score: str,
) -> str:
    """Write table.md, table.csv and table.tex, and return the Markdown."""
    rows = list(_rows(results, scenarios, methods, published))
    columns = [
        f"{name}_{part}" for name in ("last_epoch", "label_free", "best_epoch_oracle") for part in ("mean", "deviation")
    ]
    write_csv(
        folder / "table.csv",
        ["scenario", "method", "seeds", *columns, "minutes", "published"],
        (
            [row.scenario, row.method, row.seeds]
            + [
                None if value is None else round(value, 2)
                for value in (*sum(row.scores, ()), row.minutes, row.published)
            ]
            for row in rows
        ),
    )
    width = 8 if published else 7
    header = [
        "Scenario",
        "Method",
        "Seeds",
        "Last epoch",
        "Label-free choice",
        "Best epoch (oracle)",
        "Minutes",
        "Published",
    ][:width]
    cells = [
        [
            row.scenario,
            row.method,
            str(row.seeds),
            *(_number(mean) + ("" if deviation is None else f" ± {deviation:.1f}") for mean, deviation in row.scores),
            _number(row.minutes),
            _number(row.published),
        ][:width]
        for row in rows
    ]
    caption = f"{score} in percent, mean ± standard deviation over seeds."
    caption += f" The label-free choice is the epoch with the highest {label_free_score}."
    caption += " Published figures are quoted from their papers, not measured here." if published else ""

    lines = [
        [re.sub(r"([\\|*_`\[])", r"\\\1", html.escape(cell, quote=False)) for cell in line] for line in (header, *cells)
    ]
    lines.insert(1, ["---"] * 2 + ["---:"] * (width - 2))
    markdown = "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{caption}\n"
    write_text(folder / "table.md", markdown)

    latex = [
        " & ".join("".join(_LATEX.get(letter, letter) for letter in cell) for cell in line) + r" \\"
        for line in (header, *cells)
    ]
    tabular = [
        f"% {caption}",
        rf"\begin{{tabular}}{{ll{'r' * (width - 2)}}}",
        r"\hline",
        latex[0],
        r"\hline",
        *latex[1:],
        r"\hline",
        r"\end{tabular}",
    ]
    write_text(folder / "table.tex", "\n".join(tabular) + "\n")
    write_text(folder / _CHECKSUMS, "\n".join(_checksums(folder).values()))
    return markdown
