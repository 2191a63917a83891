"""The `predict` command."""

import sys
from collections.abc import Iterator
from pathlib import Path

from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.cli.checkpoint_options import checkpoint_parser, load_model
from uda_lightning.errors import DataError, require
from uda_lightning.inference import Prediction
from uda_lightning.inference.prediction import find_samples, predict_each, preparation_of
from uda_lightning.inference.saving import write_labelled_cloud, write_predictions


def predict(arguments: list[str]) -> int:
    parser = checkpoint_parser("predict", "Classify or segment files. The exit status is 1 if any could not be read.")
    parser.add_argument("--input", type=Path, nargs="+", required=True, help="files or folders")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("predictions.csv"),
        help="a .csv file; labelled clouds go in a folder of the same name, or for a single cloud give a .ply file",
    )
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class")
    parser.add_argument("--features", action="store_true", help="also write <output>.features.npy, row for row")
    parser.add_argument("--min_confidence", type=float, default=0.0, help="abstain below this probability")
    options = parser.parse_args(arguments)
    keep_freed_memory()
    model, output = load_model(options), options.output
    for location in options.input:
        require(location.exists(), f"{location} does not exist.")
    found = [item for location in options.input for item in find_samples(location, preparation_of(model))]
    errors = [item for item in found if isinstance(item, DataError)]
    samples = [item for item in found if not isinstance(item, DataError)]
    is_one_cloud = model.per_point and output.suffix.lower() == ".ply"
    require(
        is_one_cloud or output.suffix.lower() == ".csv",
        "--output must end in .csv, or in .ply for one segmented cloud.",
    )
    _refuse_overwriting(output, options.input, [sample.path for sample in samples], model.per_point)
    samples = [sample for sample in samples if sample.path.resolve() != output.resolve()]
    if not samples and errors:
        raise DataError("\n".join(map(str, errors)))

    def predictions() -> Iterator[Prediction]:
        for result in predict_each(model, samples, options.min_confidence):
            if isinstance(result, DataError):
                errors.append(result)
            else:
                yield result
        if len(errors) >= len(found):  # an empty table must not replace an earlier one
            raise DataError("\n".join(map(str, errors)))

    if is_one_cloud:
        require(len(samples) == 1, f"A .ply output holds one cloud, but there are {len(samples)}: give a .csv output.")
        require(
            not options.probabilities and not options.features, "--probabilities and --features need a .csv output."
        )
        (prediction,), count = predictions(), 1
        write_labelled_cloud(output, prediction, model.class_names)
    else:
        paths = [sample.path for sample in samples]
        count = write_predictions(
            output, predictions(), model.class_names, options.probabilities, options.features, paths
        )
    for error in errors:
        print(error, file=sys.stderr)
    clouds = f", and labelled clouds to {output.with_suffix('')}/" if model.per_point and not is_one_cloud else ""
    print(f"Wrote {count} predictions to {output}{clouds}." + (f" {len(errors)} could not be read." if errors else ""))
    if (axis := (model.preprocessing or {}).get("up_axis", "z")) != "z" and options.up_axis is None:
        print(f"The clouds were taken to have {axis} up, as the target had. If not, give --up_axis.")
    return int(bool(errors))


def _refuse_overwriting(output: Path, locations: list[Path], inputs: list[Path], writes_clouds: bool) -> None:
    if output.is_file() and any(path.resolve() == output.resolve() for path in inputs):
        with output.open("rb") as file:
            require(file.read(22) == b"path,index,class,confi", f"--output {output} is one of the inputs.")
    if writes_clouds:
        folder = output.with_suffix("").resolve()
        is_inside = any(folder.is_relative_to(location.resolve()) for location in locations)
        require(not is_inside, f"The labelled clouds would go to {folder}, among the inputs: choose another --output.")
