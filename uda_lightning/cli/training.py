"""The `fit`, `self-train` and `test` commands."""

import argparse
import json
import os
import re
import secrets
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.plugins.io import CheckpointIO

from uda_lightning.callbacks import AtomicCheckpointIO, Evaluation, SaveCheckpoints
from uda_lightning.callbacks.feature_views import FeatureViews
from uda_lightning.callbacks.support import find_callback
from uda_lightning.cli import usage
from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.cli.metrics_file import MetricsFile
from uda_lightning.cli.parsing import AdaptationCLI
from uda_lightning.cli.run_folder import RunRecord, choose_folder, write_results
from uda_lightning.cli.run_outputs import predict_target, print_scores, write_report
from uda_lightning.cli.stored_settings import data_places, refuse_changes, stored_arguments, with_absolute_paths
from uda_lightning.cli.tracking import Tracking
from uda_lightning.errors import require
from uda_lightning.inference.loading import read_checkpoint, start_from
from uda_lightning.methods.checkpoint_format import KEY
from uda_lightning.networks.image_backbones import without_pretrained_weights

_FIXED_ON_RESUME = ("seed_everything", "select_by", "data.init_args.seed", "data.init_args.oracle")


def _flag(arguments: list[str], name: str) -> str | None:
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument(f"--{name}")
    return vars(finder.parse_known_args(arguments)[0])[name]


def _as_list(value: Any) -> list[Any]:
    return [] if value is None or isinstance(value, bool) else list(value) if isinstance(value, list) else [value]


def _build(cli: AdaptationCLI, checkpoint: dict[str, Any] | None) -> None:
    """With a checkpoint no pretrained weights are fetched, and the data must have its classes."""
    with nullcontext() if checkpoint is None else without_pretrained_weights():
        cli.build()
    if checkpoint is not None:
        trained, found = checkpoint[KEY]["class_names"], cli.datamodule.class_names
        require(found == trained, f"The checkpoint was trained on the classes {trained}, but the data have {found}.")


def fit(arguments: list[str]) -> int:
    path = _flag(arguments, "ckpt_path")
    if path is None:
        cli = AdaptationCLI("fit", arguments)
        if cli.config.ckpt_path is None:
            return _run(cli)
        path = cli.config.ckpt_path  # from a config file
    require(
        _flag(arguments, "start_from") is None, "Give --ckpt_path to resume, or --start_from for a new run, not both."
    )
    checkpoint = read_checkpoint(path)
    cli = AdaptationCLI("fit", stored_arguments(checkpoint, path, arguments, resuming=True))
    refuse_changes(checkpoint, cli.settings(), _FIXED_ON_RESUME, "To train on with other settings, use --start_from.")
    return _run(cli, Path(path), checkpoint)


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
    return _run(cli)


def _run(cli: AdaptationCLI, resumed: Path | None = None, checkpoint: dict[str, Any] | None = None) -> int:
    keep_freed_memory()
    settings, config = cli.settings(), cli.config
    require(
        config.trainer.enable_checkpointing is not False,
        "A run always saves checkpoints: leave enable_checkpointing on.",
    )
    require(config.trainer.max_epochs != 0 or config.self_training.rounds, "max_epochs must be at least 1.")
    if checkpoint is None and config.start_from is not None:
        checkpoint = read_checkpoint(config.start_from)
    _build(cli, checkpoint)
    if checkpoint is not None and resumed is None:
        start_from(cli.model, checkpoint, config.start_from)

    header = {} if checkpoint is None else checkpoint[KEY]
    same_data = data_places(header.get("settings")) == data_places(with_absolute_paths(settings))
    folder = choose_folder(config.trainer.default_root_dir, resumed if same_data else None)
    run_id = str(header.get("run_id")) if folder.exists() else os.environ.get("WANDB_RUN_ID", "")
    run_id = run_id if re.fullmatch(r"[\w-]{6,}", run_id) else secrets.token_hex(6)
    record = RunRecord(folder, settings, run_id, inherits_oracle=bool(header.get("oracle")))
    metrics = MetricsFile(folder, checkpoint["epoch"] if checkpoint is not None and resumed else -1)
    tracking = Tracking(cli.config_init.wandb, folder, run_id) if config.wandb.enabled else None
    select_by = None if config.select_by == "last" else config.select_by
    require(
        not (select_by and resumed) or folder.exists(),
        "A run with select_by resumes only from last.ckpt in its own folder.",
    )
    views = FeatureViews()

    own = cli.config_init.trainer
    plugins = _as_list(own.plugins)
    callbacks = [cli.config_init.self_training, record, SaveCheckpoints(folder / "checkpoints", select_by)]
    trainer = cli.instantiate_trainer(
        default_root_dir=str(folder),
        logger=[metrics, *([tracking.logger] if tracking else []), *_as_list(own.logger)],
        plugins=plugins
        if any(isinstance(plugin, CheckpointIO) for plugin in plugins)
        else [*plugins, AtomicCheckpointIO()],
        callbacks=[*_as_list(own.callbacks), *callbacks, *([views] if config.report else [])],
    )
    if resumed is not None and checkpoint is not None and config.trainer.max_epochs not in (None, -1):
        last_epoch = config.trainer.max_epochs + config.self_training.rounds * config.self_training.epochs_per_round
        require(
            checkpoint["epoch"] < last_epoch,
            f"The checkpoint has already trained for {checkpoint['epoch'] + 1} epochs.",
        )
    del checkpoint
    failed = True
    try:
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=resumed, weights_only=True)
        _finish(trainer, cli, record, metrics, views, tracking)
        failed = False
    finally:
        if tracking is not None:
            tracking.close(failed)
    return 0


def _finish(
    trainer: L.Trainer,
    cli: AdaptationCLI,
    record: RunRecord,
    metrics: MetricsFile,
    views: FeatureViews,
    tracking: Tracking | None,
) -> None:
    model, data, seconds = cli.model, cli.datamodule, record.seconds
    folder = trainer.strategy.broadcast(record.folder)  # each process drew a name, and only the first one's is used
    record.write_config(trainer)
    last = folder / "checkpoints" / "last.ckpt"
    if trainer.strategy.broadcast(not last.exists()):  # a finished run was resumed into a new folder
        trainer.save_checkpoint(last)
    chosen = last if cli.config.select_by == "last" else last.with_name("best.ckpt")
    if chosen != last:
        require(chosen.exists(), "No validation ran, so select_by has nothing to choose from.")
        model.load_state_dict(read_checkpoint(chosen)["state_dict"])
    trainer.test(model, datamodule=data, verbose=False)
    evaluation = _evaluation(trainer)
    results = record.results(trainer, evaluation, seconds)
    predictions = predict_target(trainer, model, data, folder)
    if not trainer.is_global_zero:
        return
    figures = (
        write_report(folder, results, metrics.rows, evaluation, views, model, data, predictions)
        if cli.config.report
        else {}
    )
    if tracking is not None:
        tracking.finish(results, figures, chosen)
    write_results(folder, results)  # last, because it marks the run as finished
    print_scores(results, evaluation.history if data.validate_on_test else [], model.schedule)
    print(f"Run folder: {folder}")


def _evaluation(trainer: L.Trainer) -> Evaluation:
    evaluation = find_callback(trainer, Evaluation)
    assert evaluation is not None
    return evaluation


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
    training_only = [
        flag
        for flag in arguments
        if flag.startswith(("--self_training", "--wandb", "--select_by", "--start_from", "--report"))
    ]
    require(not training_only, f"These have no meaning in a test: {' '.join(training_only)}")
    _build(cli, checkpoint)
    cli.model.on_load_checkpoint(checkpoint)
    cli.model.load_state_dict(checkpoint["state_dict"])
    trainer = cli.instantiate_trainer(
        logger=_as_list(cli.config_init.trainer.logger) or False, enable_checkpointing=False
    )
    trainer.test(cli.model, datamodule=cli.datamodule, verbose=False)
    if trainer.is_global_zero:
        oracle = bool(checkpoint[KEY].get("oracle"))
        print(json.dumps({**_evaluation(trainer).scores, "oracle": oracle}, indent=2))
    return 0
