"""The `predict` command."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.cli.models import load_model
from uda_lightning.errors import DataError, require
from uda_lightning.inference import Prediction
from uda_lightning.inference.prediction import find_samples, is_for_scenes, predict_each, preparation_of
from uda_lightning.inference.saving import CLOUD_SUFFIXES, clouds_beside, features_beside, save_cloud, write_predictions
from uda_lightning.inference.suspicions import Suspicions
from uda_lightning.writing import refuse_to_replace


def predict(options: Namespace) -> int:
    keep_freed_memory()
    model, output = load_model(options), options.output
    for location in options.input:
        require(location.exists(), f"{location} does not exist.")
    found = [item for location in options.input for item in find_samples(location, preparation_of(model))]
    errors = [item for item in found if isinstance(item, DataError)]
    samples = [item for item in found if not isinstance(item, DataError)]
    is_one_cloud = model.per_point and output.suffix.lower() in CLOUD_SUFFIXES
    require(
        is_one_cloud or output.suffix.lower() == ".csv",
        "--output must end in .csv, or in .ply, .las or .laz for one segmented cloud.",
    )
    paths, writes_clouds = [sample.path for sample in samples], model.per_point and not is_one_cloud
    _protect_files(output, options.input, list(dict.fromkeys(paths)), writes_clouds, options.overwrite)
    if not samples and errors:
        raise DataError("\n".join(map(str, errors)))

    removed, suspicions = list[int](), Suspicions(model)

    def predictions() -> Iterator[Prediction]:
        for result in predict_each(model, samples, options.min_confidence):
            if isinstance(result, DataError):
                errors.append(result)
            else:
                removed.append(result.removed_points)
                suspicions.add(result)
                yield result
        if len(errors) >= len(found):  # an empty table must not replace an earlier one
            raise DataError("\n".join(map(str, errors)))

    if is_one_cloud:
        require(
            len(samples) == 1,
            f"A {output.suffix} output holds one cloud, but there are {len(samples)}: give a .csv output.",
        )
        require(
            not options.probabilities and not options.features, "--probabilities and --features need a .csv output."
        )
        (prediction,), count = predictions(), 1
        save_cloud(prediction, output, options.overwrite)
    else:
        choices = options.probabilities, options.features, paths, options.overwrite, is_for_scenes(model)
        count = write_predictions(output, predictions(), model.class_names, *choices)
    for error in errors:
        print(error, file=sys.stderr)
    clouds = f", and labelled clouds to {clouds_beside(output)}/" if writes_clouds else ""
    written = "a labelled cloud" if is_one_cloud else f"{count} prediction{'s' * (count != 1)}"
    print(f"Wrote {written} to {output}{clouds}." + (f" {len(errors)} could not be read." if errors else ""))
    if any(removed):
        changed = sum(map(bool, removed))
        print(f"Removed {sum(removed):,} stray or invalid points from {changed:,} of the clouds.")
    if (axis := (model.preprocessing or {}).get("up_axis", "z")) != "z" and options.up_axis is None:
        print(f"The clouds were taken to have {axis} up, as the target had. If not, give --up_axis.")
    suspicions.warn()
    return int(bool(errors))


def _protect_files(
    output: Path, locations: list[Path], inputs: list[Path], writes_clouds: bool, overwrite: bool
) -> None:
    """An input is never replaced or added to, and anything else only on request."""
    resolved = [path.resolve() for path in inputs]
    require(output.resolve() not in resolved, f"--output {output} is one of the inputs.")
    require(not output.is_dir(), f"--output {output} is a folder.")
    outputs = [output, features_beside(output)] if output.suffix.lower() == ".csv" else [output]
    if writes_clouds:
        folder = clouds_beside(output).resolve()
        is_among_inputs = any(folder.is_relative_to(location.resolve()) for location in locations) or any(
            path.is_relative_to(folder) for path in (*resolved, *(path.parent.resolve() for path in inputs))
        )
        require(
            not is_among_inputs, f"The labelled clouds would go to {folder}, among the inputs: choose another --output."
        )
        require(not folder.is_file(), f"The labelled clouds would go to {folder}, which is a file.")
        outputs += [clouds_beside(output)] if folder.is_dir() and any(folder.iterdir()) else []
    refuse_to_replace([] if overwrite else outputs)
