"""The `suggest` and `compare` commands, which both write samples for a person to label."""

import argparse
from pathlib import Path

from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.cli.models import load_model
from uda_lightning.errors import require
from uda_lightning.inference import comparison, labelling
from uda_lightning.writing import refuse_to_replace


def _check_places(options: argparse.Namespace, table: Path | None) -> None:
    for location in options.input:
        require(location.exists(), f"{location} does not exist.")
    if table is not None:
        require(table.suffix.lower() == ".csv", "--output must end in .csv.")
        read = [*options.input, getattr(options, "labels", None)]
        require(table.resolve() not in [path.resolve() for path in read if path], f"--output {table} is an input.")
        refuse_to_replace([] if options.overwrite else [table, table.with_suffix(".html")])


def _write(samples: labelling.SamplesToLabel, table: Path, overwrite: bool) -> None:
    samples.to_csv(table, overwrite)
    samples.to_html(table.with_suffix(".html"), overwrite)
    print(f"Wrote {len(samples):,} samples to label to {table}, and their pictures to {table.with_suffix('.html')}.")


def suggest(options: argparse.Namespace) -> int:
    table = options.output or Path("suggested.csv")
    _check_places(options, table)
    keep_freed_memory()
    _write(labelling.suggest(load_model(options), options.input, options.count), table, options.overwrite)
    print("Fill in the class column, and then train on it:")
    print(f"  uda-lightning fit --start_from {options.ckpt_path} --data.target_labels {table}")
    return 0


def compare(options: argparse.Namespace) -> int:
    table = options.output or (None if options.labels else Path("to_check.csv"))
    _check_places(options, table)
    keep_freed_memory()
    first, second = (load_model(options, path) for path in (options.first, options.second))
    result = comparison.compare(first, second, options.input, options.labels, options.count)
    print(*result.lines(), sep="\n")
    if table is not None and result.to_label:
        _write(result.to_label, table, options.overwrite)
    if result.difference is None and result.to_label:
        print(f"Fill in the class column from the top, and run this again with --labels {table}.")
    elif result.difference is not None and result.difference.verdict == "not enough labels":
        print("Label more of the samples that differ. With --output, this writes some that have no label yet.")
    return 0
