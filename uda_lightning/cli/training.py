"""The `fit` and `self-train` commands."""

from argparse import Namespace

from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.errors import require
from uda_lightning.inference.loading import read_checkpoint
from uda_lightning.runs.parsing import RunConfig, flag_value
from uda_lightning.runs.run import Run, plan_run
from uda_lightning.runs.stored_settings import stored_arguments


def run_arguments(command: str, options: Namespace) -> list[str]:
    if "--help_all" in options.for_runs:
        RunConfig(command, ["--help"])  # which exits
    return options.for_runs


def fit(options: Namespace) -> int:
    keep_freed_memory()
    plan_run(run_arguments("fit", options)).execute()
    return 0


def self_train(options: Namespace) -> int:
    """A fit with no adaptation epochs, on the data and the network of a finished run."""
    arguments = run_arguments("self-train", options)
    path = flag_value(arguments, "ckpt_path") or ""
    require(path, "Give the finished run's checkpoint as --ckpt_path.")
    require(
        flag_value(arguments, "trainer.max_epochs") is None,
        "Set the length with --self_training.rounds and .epochs_per_round.",
    )
    defaults = ["--trainer.max_steps=-1", "--self_training.rounds=10", "--wandb.enabled=false"]
    stored = stored_arguments(read_checkpoint(path), path, [*defaults, *arguments], resuming=True)
    # The run's own config.yaml may be among the arguments, so its length of training is overridden last.
    parsed = RunConfig("self-train", [*stored, "--trainer.max_epochs=0", f"--start_from={path}"])
    require(parsed.config.self_training.rounds > 0, "Set --self_training.rounds to 1 or more.")
    keep_freed_memory()
    Run(parsed).execute()
    return 0
