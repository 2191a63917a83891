"""Each command's options and help. Nothing here imports PyTorch, so help and mistakes are answered at once."""

import argparse
from pathlib import Path

_FIT_HELP = """\
Adapt a model from a labelled source to an unlabelled target:

  uda-lightning fit --config points_cpu.yaml --data.source cad/ --data.target scans/

The run's folder, under runs/, gets predictions.csv, report.html and the checkpoint.

  --config NAME                A recipe: points, segmentation, scenes or images, as NAME.yaml or NAME_cpu.yaml.
                               Repeat it to add an overlay, such as method/source_only.yaml or wandb.yaml.
  --data.source FOLDER         The labelled samples, in a folder for each class.
  --data.target FOLDER         The samples to adapt to. Any labels are used only to score.
  --data.target_up_axis AXIS   For clouds that are not stored with z up. There is --data.source_up_axis too.
  --data.target_columns NAMES  The layout of text and .bin clouds, such as id,x,y,z. There is --data.source_columns too.
  --data.source_classes MAP    For scenes, each class's ids: "{road: [40, 44]}". There is --data.target_classes too.
  --data.unknown_classes true  The target may hold classes that the source lacks. They are predicted as unknown.
  --data.batch_size N          Samples of each domain in a step.
  --model.backbone NAME        edge_pyramid, edge_unet, dgcnn, pointnet, or any model that timm lists.
  --trainer.max_epochs N       The method's epochs. Self-training follows them.
  --trainer.devices N          How many GPUs to use; all by default.
  --trainer.default_root_dir FOLDER
                               Where run folders go.
  --seed_everything N          The seed; 0 by default.
  --data.target_labels CSV     Train on these few target labels too. `uda-lightning suggest` chooses them.
  --start_from FILE            Start from a checkpoint. It needs no config, and with a new --data.target no source.
  --ckpt_path FILE             Resume a run from its last.ckpt.
  --quiet                      Show no progress.

--help_all lists every option, --model.help PTSFA and --data.help PointCloudDataModule list those of a class, and
--print_config shows what the configs and flags add up to."""

_SELF_TRAIN_HELP = """\
Self-train a finished run's model on its target, in a new run:

  uda-lightning self-train --ckpt_path runs/RUN/checkpoints/last.ckpt --self_training.rounds 6

  --ckpt_path FILE                    The finished run's checkpoint, which also gives the data and the settings.
  --self_training.rounds N            How many times the target is labelled; 10 by default.
  --self_training.epochs_per_round N  The epochs between labellings.
  --self_training.threshold P         The confidence that a label needs.
  --quiet                             Show no progress.

--help_all lists every option."""


_TEST_HELP = """\
Score a checkpoint on its run's data, on another labelled folder, or on a CSV of labelled files:

  uda-lightning test --ckpt_path last.ckpt
  uda-lightning test --ckpt_path last.ckpt --data.target other_scans/
  uda-lightning test --ckpt_path last.ckpt --labels labels.csv

The scores are printed as JSON. --help_all lists every option of the first two, and --labels FILE --help those of
the third."""

_RUN_HELP = {"fit": _FIT_HELP, "self-train": _SELF_TRAIN_HELP, "test": _TEST_HELP}


def _checkpoint_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"uda-lightning {command}", description=description, allow_abbrev=False)
    if command == "compare":
        parser.add_argument("first", type=Path, help="a checkpoint, such as an unadapted or an earlier one")
        parser.add_argument("second", type=Path, help="the checkpoint that the verdict is about")
    else:
        parser.add_argument("--ckpt_path", type=Path, required=True)
    parser.add_argument("--model", metavar="CLASS", help="the method's class, if it is your own: my_package.Method")
    parser.add_argument(
        "--model.backbone", dest="backbone", metavar="CLASS", help="your own backbone, built with no arguments"
    )
    if command != "test":
        parser.add_argument("--overwrite", action="store_true", help="replace an output that exists")
    if command != "export":
        parser.add_argument("--quiet", action="store_true", help="show no progress")
        parser.add_argument("--device", help="CUDA by default, where there is a GPU")
        parser.add_argument(
            "--up_axis", choices=("x", "y", "z", "-x", "-y", "-z"), help="of the clouds; the target's by default"
        )
        parser.add_argument(
            "--columns", help="the layout of text and .bin clouds, such as id,x,y,z; the target's by default"
        )
        parser.add_argument("--remove_strays", choices=("true", "false"), help="from clouds; as in training by default")
    return parser


def _add_labelling_options(parser: argparse.ArgumentParser, count: int, output: str) -> None:
    parser.add_argument("--input", type=Path, nargs="+", required=True, help="the target's files or folders")
    parser.add_argument("--count", type=int, default=count, help=f"how many samples to label; {count} by default")
    parser.add_argument(
        "--output", type=Path, help=f"the table to write, with a page of thumbnails beside it; {output} by default"
    )


def _predict() -> argparse.ArgumentParser:
    parser = _checkpoint_parser("predict", "Classify or segment files. The exit status is 1 if any could not be read.")
    parser.add_argument("--input", type=Path, nargs="+", required=True, help="files or folders")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("predictions.csv"),
        help="a .csv file, with labelled clouds in a folder of its name; or for one cloud, a .ply, .las or .laz file",
    )
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class")
    parser.add_argument("--features", action="store_true", help="also write <output>.features.npy, row for row")
    parser.add_argument("--min_confidence", type=float, default=0.0, help="abstain below this probability")
    return parser


def _export() -> argparse.ArgumentParser:
    parser = _checkpoint_parser(
        "export", "Write the network as ONNX, with class names and preprocessing in its metadata."
    )
    parser.add_argument("--output", type=Path, default=Path("model.onnx"))
    return parser


def _suggest() -> argparse.ArgumentParser:
    parser = _checkpoint_parser("suggest", "Choose the target files that are most worth labelling for training.")
    _add_labelling_options(parser, 50, "suggested.csv")
    return parser


def _compare() -> argparse.ArgumentParser:
    parser = _checkpoint_parser("compare", "Tell whether the second checkpoint is better than the first on a target.")
    _add_labelling_options(parser, 100, "to_check.csv")
    parser.add_argument("--labels", type=Path, help="that table once it is filled in, or any random labelled sample")
    return parser


def _test_on_labels() -> argparse.ArgumentParser:
    parser = _checkpoint_parser(
        "test", "Score a checkpoint on target files that you labelled. Nothing is trained or chosen by them."
    )
    parser.add_argument("--labels", type=Path, required=True, help="a CSV with the columns path and class")
    parser.add_argument("--input", type=Path, help="the folder that its paths count from; its own by default")
    parser.add_argument("--accuracy", type=float, help="find the --min_confidence that reaches this, such as 0.9")
    return parser


def _inspect() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "uda-lightning inspect", allow_abbrev=False, epilog="The other arguments are those of fit."
    )
    parser.add_argument("--output", type=Path, default=Path("samples.png"), help="the picture to write")
    parser.add_argument("--overwrite", action="store_true", help="replace a picture that exists")
    return parser


def _benchmark() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "uda-lightning benchmark", allow_abbrev=False, epilog="Other arguments, such as --data.root, go to every run."
    )
    parser.add_argument("suite", help="a YAML file, or a bundled one such as suite/pointda.yaml")
    parser.add_argument("--output", type=Path, help="the folder for runs and tables; runs/<suite> by default")
    parser.add_argument("--shard", default="0/1", help="I/N runs every N-th job from the I-th, counted from 0")
    parser.add_argument("--table_only", action="store_true", help="run nothing, and tabulate what has finished")
    parser.add_argument("--list", action="store_true", help="run nothing, and print each job with its folder")
    parser.add_argument("--scenario", action="append", default=[], help="only this one; may be repeated")
    parser.add_argument("--method", action="append", default=[], help="only this one, or NAME=ARGUMENTS for a new one")
    parser.add_argument("--seed", action="append", default=[], type=int, help="in place of the suite's seeds")
    parser.add_argument("--overwrite", action="store_true", help="replace tables that were edited, or are not ours")
    return parser


def parse_options(command: str, arguments: list[str]) -> argparse.Namespace | str:
    """The options, or the help that was asked for. Those that are left for a run's own parser are in `for_runs`."""
    has_labels = any(argument.partition("=")[0] == "--labels" for argument in arguments)
    if command in _RUN_HELP and not (command == "test" and has_labels):
        # That parser's own help runs to hundreds of lines, so it is kept for --help_all.
        return _RUN_HELP[command] if {"-h", "--help"} & set(arguments) else argparse.Namespace(for_runs=arguments)
    if command in ("inspect", "benchmark"):
        options, others = (_inspect if command == "inspect" else _benchmark)().parse_known_args(arguments)
        return argparse.Namespace(**vars(options), for_runs=others)
    parsers = {
        "predict": _predict,
        "export": _export,
        "suggest": _suggest,
        "compare": _compare,
        "test": _test_on_labels,
    }
    return parsers[command]().parse_args(arguments)
