"""The `fit`, `self-train` and `test` commands."""

import argparse
import json
from pathlib import Path

from uda_lightning.cli import usage
from uda_lightning.cli.parsing import AdaptationCLI
from uda_lightning.cli.run import Run, evaluation_of
from uda_lightning.cli.stored_settings import refuse_changes, stored_arguments
from uda_lightning.errors import require
from uda_lightning.inference.loading import read_checkpoint
from uda_lightning.methods.checkpoint_format import KEY

_FIXED_ON_RESUME = ("seed_everything", "select_by", "data.init_args.seed", "data.init_args.oracle")
_ONLY_FOR_TRAINING = ("--self_training", "--wandb", "--select_by", "--start_from", "--report", "--trainer.max_")


def _flag(arguments: list[str], name: str) -> str | None:
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument(f"--{name}")
    return vars(finder.parse_known_args(arguments)[0])[name]


def fit(arguments: list[str]) -> int:
    path = _flag(arguments, "ckpt_path")
    if path is None:
        cli = AdaptationCLI("fit", arguments)
        if cli.config.ckpt_path is None:
            return Run(cli).execute()
        path = cli.config.ckpt_path  # from a config file
    require(
        _flag(arguments, "start_from") is None, "Give --ckpt_path to resume, or --start_from for a new run, not both."
    )
    checkpoint = read_checkpoint(path)
    cli = AdaptationCLI("fit", stored_arguments(checkpoint, path, arguments, resuming=True))
    refuse_changes(checkpoint, cli.settings(), _FIXED_ON_RESUME, "To train on with other settings, use --start_from.")
    return Run(cli, Path(path), checkpoint).execute()


def self_train(arguments: list[str]) -> int:
    """A fit with no adaptation epochs, on the data and the network of a finished run."""
    path = _flag(arguments, "ckpt_path")
    if path is None:
        require({"-h", "--help"} & set(arguments), "Give the finished run's checkpoint as --ckpt_path.")
        return fit(arguments)
    defaults = [
        "--trainer.max_epochs=0",
        "--trainer.max_steps=-1",
        "--self_training.rounds=10",
        "--wandb.enabled=false",
    ]
    stored = stored_arguments(read_checkpoint(path), path, [*defaults, *arguments], resuming=True)
    # The run's own config.yaml may be among the arguments, so its length of training is overridden again.
    cli = AdaptationCLI("self-train", [*stored, "--trainer.max_epochs=0", f"--start_from={path}"])
    require(
        _flag(arguments, "trainer.max_epochs") is None,
        "Set the length with --self_training.rounds and .epochs_per_round.",
    )
    require(cli.config.self_training.rounds > 0, "Set --self_training.rounds to 1 or more.")
    return Run(cli).execute()


def test(arguments: list[str]) -> int:
    if any(argument.partition("=")[0] == "--labels" for argument in arguments):
        return usage.test_on_labels(arguments)
    path = _flag(arguments, "ckpt_path")
    if path is None:
        require({"-h", "--help"} & set(arguments), "Give the checkpoint to test as --ckpt_path.")
        print("To score a CSV of labelled files instead, see: uda-lightning test --labels FILE --help\n")
        AdaptationCLI("test", arguments)
    assert path is not None
    checkpoint = read_checkpoint(path)
    cli = AdaptationCLI("test", stored_arguments(checkpoint, path, arguments, resuming=False))
    refuse_changes(checkpoint, cli.settings(), (), "A test uses the model as it was trained.")
    training_only = [flag for flag in arguments if flag.startswith(_ONLY_FOR_TRAINING)]
    require(not training_only, f"These have no meaning in a test: {' '.join(training_only)}")
    cli.build(checkpoint)
    cli.model.on_load_checkpoint(checkpoint)
    cli.model.load_state_dict(checkpoint["state_dict"])
    trainer = cli.instantiate_trainer(logger=cli.trainer_objects("logger") or False, enable_checkpointing=False)
    trainer.test(cli.model, datamodule=cli.datamodule, verbose=False)
    if trainer.is_global_zero:
        oracle = bool(checkpoint[KEY].get("oracle"))
        print(json.dumps({**evaluation_of(trainer).scores, "oracle": oracle}, indent=2))
    return 0
