"""Plots the target's accuracy by step for some finished runs of a suite, with a panel for each scenario."""

import argparse
from pathlib import Path

from uda_lightning.evaluation.figures import as_png, new_figure
from uda_lightning.runs.configs import read_config
from uda_lightning.runs.metrics_file import read_metrics
from uda_lightning.runs.suites import jobs_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments are those that the runs were given.")
    parser.add_argument("suite")
    parser.add_argument("output", type=Path, help="the benchmark's output folder")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--methods", nargs="+", help="all by default")
    options, extra = parser.parse_known_args()
    suite = read_config(options.suite)
    figure = new_figure(4.6 * len(suite["scenarios"]), 3.2)
    panels = dict(zip(suite["scenarios"], figure.subplots(1, len(suite["scenarios"]), squeeze=False)[0], strict=True))
    for job in jobs_of(suite, extra):
        if options.methods is None or job.method in options.methods:
            rows = read_metrics(max(job.folder(options.output).glob("*/metrics.csv")))
            points = [
                (row["step"] + 1, 100 * row["val/target_accuracy"]) for row in rows if "val/target_accuracy" in row
            ]
            panels[job.scenario].plot(*zip(*points, strict=True), marker=".", label=job.method)
    for scenario, axes in panels.items():
        axes.set(title=scenario, xlabel="step", ylabel="target accuracy, %")
        axes.legend(fontsize=8)
    options.picture.write_bytes(as_png(figure))


if __name__ == "__main__":
    main()
