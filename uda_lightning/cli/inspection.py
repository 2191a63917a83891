"""The `inspect` command: what the data hold, and what would stop a run."""

import argparse
import difflib
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from lightning.pytorch.cli import instantiate_class

from uda_lightning.data import Domain
from uda_lightning.data.cache import attempt_all
from uda_lightning.data.catalog import Sample
from uda_lightning.data.files import FileDataModule
from uda_lightning.errors import DataError, require
from uda_lightning.evaluation import figures
from uda_lightning.runs.parsing import RunConfig
from uda_lightning.writing import replacing

_SHOWN = 6


def _is_readable(sample: Sample, data: FileDataModule, domain: Domain) -> bool:
    data.read_sample(domain, sample)
    return True


def _print_counts(data: FileDataModule) -> None:
    columns: dict[str, Counter[str]] = {}
    unlabelled = "(clouds)" if getattr(data, "per_point", False) else "(no label)"
    for domain in Domain:
        for sample in sorted(
            data.catalog(domain).samples, key=lambda sample: ("train", "val", "test").index(sample.split)
        ):
            name = unlabelled if sample.label is None else str(sample.label)
            columns.setdefault(f"{domain} {sample.split}", Counter())[name] += 1
    names = sorted({name for counts in columns.values() for name in counts})
    rows = [["class", *columns], *([name, *(str(counts[name]) for counts in columns.values())] for name in names)]
    rows.append(["total", *(str(counts.total()) for counts in columns.values())])
    width = max(len(row[0]) for row in rows)
    for name, *counts in rows:
        print(name.ljust(width), *(count.rjust(13) for count in counts))


def _print_mismatches(data: FileDataModule) -> None:
    source, target = (
        {sample.label for sample in data.catalog(domain).samples if isinstance(sample.label, str)} for domain in Domain
    )
    by_lower_name = {name.lower(): name for name in source}
    for name in sorted(target - source):
        close = difflib.get_close_matches(name.lower(), by_lower_name, n=1)
        print(f"Only in the target: {name}" + (f" (the source has {by_lower_name[close[0]]})" if close else ""))
    for name in sorted(source - target) if target & source else ():
        print(f"Only in the source: {name}")


def _examples(samples: list[Sample]) -> list[Sample]:
    """One of each of the first classes, so that the domains show like under like; then any others."""
    shuffled = [samples[place] for place in np.random.default_rng(0).permutation(len(samples))]
    firsts = sorted({sample.label: sample for sample in shuffled}.values(), key=lambda sample: str(sample.label))
    return list(dict.fromkeys(firsts + shuffled[:_SHOWN]))[:_SHOWN]


def inspect(arguments: list[str]) -> int:
    """The exit status is 1 if anything would stop a run."""
    parser = argparse.ArgumentParser(
        "uda-lightning inspect", allow_abbrev=False, epilog="The other arguments are those of fit."
    )
    parser.add_argument("--output", type=Path, default=Path("samples.png"), help="the picture to write")
    options, for_fit = parser.parse_known_args(arguments)
    require(options.output.suffix.lower() == ".png", "--output must end in .png.")
    data = instantiate_class((), RunConfig("inspect", for_fit).settings()["data"])
    require(isinstance(data, FileDataModule), "inspect works on DataModules that read files.")
    _print_counts(data)
    _print_mismatches(data)

    problems, pictures = [], {}
    for domain in Domain:
        samples = data.catalog(domain).samples
        results = list(attempt_all(partial(_is_readable, data=data, domain=domain), samples, f"Reading the {domain}"))
        problems += [str(result) for result in results if isinstance(result, DataError)]
        readable = [sample for sample, result in zip(samples, results, strict=True) if result is True]
        pictures[domain.value] = [
            (sample.path.name if sample.label is None else str(sample.label), data.read_sample(domain, sample))
            for sample in _examples(readable)
        ]
    try:
        if not (problems and getattr(data, "per_point", False)):  # per-point labels are found by reading every file
            data.check()
    except DataError as error:
        problems.append(str(error))
    with replacing(options.output) as file:
        file.write_bytes(figures.side_by_side(pictures))
    print(*problems or ["Every sample can be read, and the classes match."], sep="\n")
    print(f"Wrote {options.output}. Both domains should stand upright in it.")
    return int(bool(problems))
