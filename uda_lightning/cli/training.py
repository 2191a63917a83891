"""The `fit` and `self-train` commands."""

from pathlib import Path

from uda_lightning.cli.parsing import AdaptationCLI, flag_value
from uda_lightning.cli.run import Run
from uda_lightning.cli.stored_settings import refuse_changes, stored_arguments
from uda_lightning.errors import require
from uda_lightning.inference.loading import read_checkpoint

_FIXED_ON_RESUME = ("seed_everything", "select_by", "data.init_args.seed", "data.init_args.oracle")


def fit(arguments: list[str]) -> int:
    path = flag_value(arguments, "ckpt_path")
    if path is None:
        cli = AdaptationCLI("fit", arguments)
        if cli.config.ckpt_path is None:
            return Run(cli).execute()
        path = cli.config.ckpt_path  # from a config file
    require(
        flag_value(arguments, "start_from") is None,
        "Give --ckpt_path to resume, or --start_from for a new run, not both.",
    )
    checkpoint = read_checkpoint(path)
    cli = AdaptationCLI("fit", stored_arguments(checkpoint, path, arguments, resuming=True))
    refuse_changes(checkpoint, cli.settings(), _FIXED_ON_RESUME, "To train on with other settings, use --start_from.")
    return Run(cli, Path(path), checkpoint).execute()


def self_train(arguments: list[str]) -> int:
    """A fit with no adaptation epochs, on the data and the network of a finished run."""
    path = flag_value(arguments, "ckpt_path")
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
        flag_value(arguments, "trainer.max_epochs") is None,
        "Set the length with --self_training.rounds and .epochs_per_round.",
    )
    require(cli.config.self_training.rounds > 0, "Set --self_training.rounds to 1 or more.")
    return Run(cli).execute()
