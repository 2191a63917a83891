"""The `inspect` command: what the data hold, and what would stop a run."""

import argparse
import difflib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from uda_lightning.callbacks.source_scanning import sensor_for
from uda_lightning.cli.training import run_arguments
from uda_lightning.data import Domain, PointCloudDataModule
from uda_lightning.data.catalog import Sample
from uda_lightning.data.files import FileDataModule
from uda_lightning.data.needs import InputNeeds
from uda_lightning.data.pairing import seeded, split_item
from uda_lightning.data.surveys import Survey, survey
from uda_lightning.errors import DataError, SettingError, require
from uda_lightning.evaluation import figures
from uda_lightning.evaluation.findings import copy_warnings
from uda_lightning.runs.parsing import RunConfig
from uda_lightning.terminal import quietly
from uda_lightning.writing import refuse_to_replace, replacing

_SHOWN = 6


def _table(title: str, columns: Mapping[str, Counter]) -> Iterator[str]:
    names = sorted({name for counts in columns.values() for name in counts})
    rows = [[title, *columns], *([str(name), *(str(counts[name]) for counts in columns.values())] for name in names)]
    rows.append(["total", *(str(counts.total()) for counts in columns.values())])
    width = max(len(row[0]) for row in rows)
    return (" ".join([name.ljust(width), *(count.rjust(13) for count in counts)]) for name, *counts in rows)


def _sample_counts(data: FileDataModule) -> dict[str, Counter]:
    columns: dict[str, Counter] = {}
    unlabelled = "(clouds)" if data.per_point else "(no label)"
    for domain in Domain:
        samples = data.catalog(domain).samples
        for sample in sorted(samples, key=lambda sample: ("train", "val", "test").index(sample.split)):
            name = unlabelled if sample.label is None else str(sample.label)
            columns.setdefault(f"{domain} {sample.split}", Counter())[name] += 1
    return columns


def _mismatches(source: set[str], target: set[str]) -> Iterator[str]:
    by_lower_name = {name.lower(): name for name in source}
    for name in sorted(target - source):
        close = difflib.get_close_matches(name.lower(), by_lower_name, n=1)
        yield f"Only in the target: {name}" + (f" (the source has {by_lower_name[close[0]]})" if close else "")
    for name in sorted(source - target) if target & source else ():
        yield f"Only in the source: {name}"


def _class_names_in(data: FileDataModule, domain: Domain, found: Survey) -> set[str]:
    named = {sample.label for sample in data.catalog(domain).samples if isinstance(sample.label, str)}
    return named | set(map(str, found.point_labels))


def _verdict(data: FileDataModule, target: Survey) -> str:
    labels = [label for label in data.labels(Domain.TARGET) if label is not None]
    if not labels and not target.point_labels:
        return "Every sample can be read. The target has no labels, so its classes could not be checked."
    if max(labels, default=0) >= data.num_classes:
        fate = "unknown" if data.unknown_classes else "wrong"
        return f"Every sample can be read. Target samples of classes that the source lacks will count as {fate}."
    return "Every sample can be read, and the target's labels are all among the source's."


def _examples(samples: list[Sample]) -> list[Sample]:
    """One of each of the first classes, so that the domains show like under like; then any others."""
    shuffled = [samples[place] for place in np.random.default_rng(0).permutation(len(samples))]
    firsts = sorted({sample.label: sample for sample in shuffled}.values(), key=lambda sample: str(sample.label))
    return list(dict.fromkeys(firsts + shuffled[:_SHOWN]))[:_SHOWN]


def _protect_files(data: FileDataModule, output: Path, overwrite: bool) -> None:
    if data.modality == "images":
        places = [place for locations in data.locations.values() for place in locations if place.is_dir()]
        listed = (sample.path for domain in Domain for sample in data.catalog(domain).samples)
        require(
            not any(output.resolve().is_relative_to(place.resolve()) for place in places)
            and not (output.exists() and any(output.samefile(path) for path in listed)),
            f"{output} would count as one of the images. Give an --output outside their folders.",
        )
    refuse_to_replace([] if overwrite else [output])


def _virtual_scans(data: PointCloudDataModule, samples: list[Sample], fitted: bool) -> list[tuple[str, NDArray]]:
    """As training would see these source samples."""
    rows = [data.catalog(Domain.SOURCE).samples.index(sample) for sample in samples]
    with seeded(0):
        clouds = data.dataset(Domain.SOURCE, rows, training=True)
        points = torch.stack([split_item(clouds[place])[0] for place in range(len(rows))])
        scans, _ = sensor_for(data, 1.0, fitted)(points, torch.zeros(len(rows)))
    return [(_caption(sample), scan) for sample, scan in zip(samples, scans[..., :3].numpy(), strict=True)]


def _caption(sample: Sample) -> str:
    return sample.path.name if sample.label is None else str(sample.label)


def _inspect(data: FileDataModule, fits_sensor: bool, output: Path, overwrite: bool) -> int:
    print(*_table("class", _sample_counts(data)), sep="\n")
    surveys = {domain: survey(data, domain) for domain in Domain}
    if point_labels := {f"{domain} points": Counter(s.point_labels) for domain, s in surveys.items() if s.point_labels}:
        print("", *_table("label", point_labels), sep="\n")
    lines = [f"The {domain} has {found.description}" for domain, found in surveys.items() if found.description]
    print("", *lines, *_mismatches(*(_class_names_in(data, *pair) for pair in surveys.items())), sep="\n")

    problems = [problem for found in surveys.values() for problem in found.problems]
    try:
        if not (problems and data.per_point):  # per-point labels are found by reading every file
            data.check()
    except DataError as error:
        problems += [str(error)] * (str(error) not in problems)
    pictures = {}
    for domain, found in surveys.items():
        examples = _examples(found.readable)
        pictures[domain.value] = [(_caption(sample), data.read_sample(domain, sample)) for sample in examples]
        if (
            domain is Domain.SOURCE
            and isinstance(data, PointCloudDataModule)
            and data.needs.dense_source
            and not problems
        ):
            pictures["source through the virtual sensor"] = _virtual_scans(data, examples, fits_sensor)
    with replacing(output, overwrite) as file:
        file.write_bytes(figures.side_by_side(pictures))
    if not problems:
        print(
            *copy_warnings(data.count_copies(data.source_summary())), _verdict(data, surveys[Domain.TARGET]), sep="\n"
        )
    print(*problems, f"Wrote {output}. Both domains should stand upright in it.", sep="\n")
    return int(bool(problems))


def inspect(options: argparse.Namespace) -> int:
    """The exit status is 1 if anything would stop a run."""
    require(options.output.suffix.lower() == ".png", "--output must end in .png.")
    parsed = RunConfig("inspect", run_arguments("inspect", options))
    data = parsed.build_data()
    if not isinstance(data, FileDataModule):
        raise SettingError("inspect works on DataModules that read files.")
    _protect_files(data, options.output, options.overwrite)
    if isinstance(data, PointCloudDataModule):
        data.serve(InputNeeds(dense_source=bool(parsed.config.get("model.init_args.scan_like"))))
    with quietly(parsed.is_quiet):
        return _inspect(data, parsed.config.get("model.init_args.fit_sensor", True), options.output, options.overwrite)
