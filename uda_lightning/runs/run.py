"""One training run, from arguments to a finished folder."""

import logging
import os
import re
import secrets
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning as L
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher

from uda_lightning.callbacks import AtomicCheckpointIO, Evaluation, SaveCheckpoints
from uda_lightning.callbacks.baseline import Baseline
from uda_lightning.callbacks.feature_views import FeatureViews
from uda_lightning.callbacks.support import find_callback
from uda_lightning.callbacks.target_classes import target_classes
from uda_lightning.data import Domain
from uda_lightning.errors import require
from uda_lightning.inference import Predictions
from uda_lightning.inference.loading import read_checkpoint, start_from
from uda_lightning.methods import AdaptationModule
from uda_lightning.runs.continuing import continued_arguments
from uda_lightning.runs.folder import RunRecord, choose_folder, requeued_checkpoint, write_results
from uda_lightning.runs.metrics_file import MetricsFile
from uda_lightning.runs.outputs import predict_target
from uda_lightning.runs.parsing import RunConfig, flag_value
from uda_lightning.runs.reporting import write_report
from uda_lightning.runs.stored_settings import data_places, refuse_changes, stored_arguments, with_absolute_paths
from uda_lightning.runs.summary import closing_lines
from uda_lightning.runs.tracking import Tracking
from uda_lightning.terminal import quietly, say
from uda_lightning.training.checkpoint_format import KEY

_FIXED_ON_RESUME = ("seed_everything", "select_by", "data.init_args.seed", "data.init_args.oracle")


@dataclass
class RunResult:
    """What a run gives back. With several processes, rely on the first one's.

    Attributes:
        model: The chosen checkpoint's model, on the CPU and in evaluation mode.
        scores: `results.json` as a dict.
        predictions: The whole target's. Segmented files' points are left on disk, under `predictions/`.
        folder: The run folder.
    """

    model: AdaptationModule
    scores: dict[str, Any]
    predictions: Predictions
    folder: Path


@contextmanager
def without_lightnings_advice() -> Iterator[None]:
    """It is meant for authors of Lightning code."""
    names = ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero")
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            warnings.filterwarnings("ignore", "LightningCLI's args parameter|.*LeafSpec")
            for logger in levels:
                logger.setLevel(logging.WARNING)
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def evaluation_of(trainer: L.Trainer) -> Evaluation:
    evaluation = find_callback(trainer, Evaluation)
    assert evaluation is not None
    return evaluation


def plan_run(arguments: list[str], objects: Mapping[str, Any] | None = None) -> "Run":
    """The run that the arguments of `fit` describe: a new one, or one that is resumed."""
    path = flag_value(arguments, "ckpt_path")
    if path is None:
        if (start := flag_value(arguments, "start_from")) is not None:
            arguments = continued_arguments(read_checkpoint(start), start, arguments)
        parsed = RunConfig("fit", arguments, objects)
        if parsed.config.ckpt_path is None:
            return Run(parsed)
        path = parsed.config.ckpt_path  # from a config file
    require(
        flag_value(arguments, "start_from") is None,
        "Give --ckpt_path to resume, or --start_from for a new run, not both.",
    )
    checkpoint = read_checkpoint(path)
    parsed = RunConfig("fit", stored_arguments(checkpoint, path, arguments, resuming=True), objects)
    refuse_changes(
        checkpoint, parsed.settings(), _FIXED_ON_RESUME, "To train on with other settings, use --start_from."
    )
    return Run(parsed, Path(path), checkpoint)


class Run:
    """A new run or, given a checkpoint and its path, a resumed one. Nothing is written before `execute`."""

    def __init__(
        self, parsed: RunConfig, resumed: Path | None = None, checkpoint: dict[str, Any] | None = None
    ) -> None:
        settings, config = with_absolute_paths(parsed.settings()), parsed.config
        if (requeued := requeued_checkpoint(settings)) is not None:
            resumed, checkpoint = requeued, read_checkpoint(requeued)
        self.parsed, self.resumed = parsed, resumed
        last_epoch = checkpoint["epoch"] if checkpoint is not None else -1
        self._check_length(last_epoch)
        require(config.trainer.enable_checkpointing is not False, "A run needs enable_checkpointing.")
        if checkpoint is None and config.start_from is not None:
            checkpoint = read_checkpoint(config.start_from)
        parsed.build(checkpoint)
        if checkpoint is not None and resumed is None:
            start_from(parsed.model, checkpoint, config.start_from, parsed.class_names)
        if checkpoint is not None and not parsed.datamodule.has_source:
            self._do_without_source()

        header = {} if checkpoint is None else checkpoint[KEY]
        same_data = data_places(header.get("settings")) == data_places(settings)
        folder = choose_folder(settings, resumed if same_data else None)
        self.select_by = None if config.select_by == "last" else config.select_by
        require(
            not (self.select_by and resumed) or folder.exists(),
            "A run with select_by resumes only from last.ckpt in its own folder.",
        )
        # A sweep's agent gives each of its runs an id.
        run_id = str(header.get("run_id")) if folder.exists() else os.environ.get("WANDB_RUN_ID", "")
        run_id = run_id if re.fullmatch(r"[\w-]{6,}", run_id) else secrets.token_hex(6)
        self.record = RunRecord(folder, settings, run_id)
        self.metrics, self.views = MetricsFile(folder, last_epoch), FeatureViews()
        self.baseline = Baseline(starts_from_checkpoint=config.start_from is not None)
        self.tracking = Tracking(parsed.config_init.wandb, folder, run_id) if config.wandb.enabled else None

    def _do_without_source(self) -> None:
        model, data = self.parsed.model, self.parsed.datamodule
        require(not model.per_point, "Adapting without the source is for classification. Give --data.source.")
        model.network.freeze_for_stand_ins()
        data.draw_stand_ins(model.network.backbone_width)
        if not data.knows_source:
            outcome = "so nothing anchors the classes that the given labels leave out"
            if data.target_labels is None:  # self-training with nothing to anchor the classes lost accuracy
                self.parsed.config_init.self_training.learning_rate_scale = 0.0
                outcome = "without which self-training is not safe, so it only predicts the new target"
            warnings.warn(
                f"This checkpoint is older than 0.5.0 and has no summary of its source, {outcome}. "
                "Give --data.source once, and the new checkpoint will have one.",
                stacklevel=1,
            )

    def _check_length(self, last_epoch: int) -> None:
        epochs, rounds = self.parsed.config.trainer.max_epochs, self.parsed.config.self_training
        if epochs not in (None, -1):
            epochs += rounds.rounds * rounds.epochs_per_round
            require(epochs >= 1, "max_epochs must be at least 1.")
            require(last_epoch < epochs, f"The checkpoint has already trained for {last_epoch + 1} epochs.")

    def _trainer(self) -> L.Trainer:
        parsed, folder = self.parsed, self.record.folder
        plugins = parsed.trainer_objects("plugins")
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(AtomicCheckpointIO())
        saving = [self.record, SaveCheckpoints(folder / "checkpoints", self.select_by)]
        tracking = [self.tracking.logger] if self.tracking else []
        return parsed.instantiate_trainer(
            default_root_dir=str(folder),
            logger=[self.metrics, *tracking, *parsed.trainer_objects("logger")],
            plugins=plugins,
            enable_autolog_hparams=False,  # the record logs the whole config
            callbacks=[
                *parsed.training_callbacks(),
                self.baseline,
                *saving,
                *([self.views] if parsed.config.report else []),
            ],
        )

    def execute(self, prints_scores: bool = True) -> RunResult:
        trainer, failed = self._trainer(), True
        require(
            not isinstance(trainer.strategy.launcher, _MultiProcessingLauncher),
            "A run cannot get its results back from processes that are forked or spawned, as in a notebook. "
            "Use one device, or the strategy ddp from a script.",
        )
        try:
            with quietly(self.parsed.is_quiet):
                trainer.fit(
                    self.parsed.model, datamodule=self.parsed.datamodule, ckpt_path=self.resumed, weights_only=True
                )
                result = self._finish(trainer, prints_scores)
            failed = False
        finally:
            if self.tracking is not None:
                self.tracking.close(failed)
        return result

    def _load_chosen(self, trainer: L.Trainer, folder: Path) -> Path:
        last, best = folder / "checkpoints" / "last.ckpt", folder / "checkpoints" / "best.ckpt"
        if trainer.strategy.broadcast(not last.exists()):  # a finished run was resumed into a new folder
            trainer.save_checkpoint(last)
        if self.select_by is None:
            return last
        require(best.exists(), "No validation ran, so select_by has nothing to choose from.")
        checkpoint = read_checkpoint(best)
        self.parsed.model.on_load_checkpoint(checkpoint)
        self.parsed.model.load_state_dict(checkpoint["state_dict"])
        return best

    def _finish(self, trainer: L.Trainer, prints_scores: bool) -> RunResult:
        model, data, seconds = self.parsed.model, self.parsed.datamodule, self.record.seconds
        folder = trainer.strategy.broadcast(self.record.folder)  # each process drew a name, and the first one's counts
        self.record.write_config(trainer)
        chosen = self._load_chosen(trainer, folder)
        trainer.test(model, datamodule=data, verbose=False)
        evaluation = evaluation_of(trainer)
        results = self.record.results(trainer, evaluation, seconds)
        results["baseline"] = self.baseline.against(evaluation.outputs[Domain.TARGET], model.class_names)
        if not model.per_point:
            model.to(trainer.strategy.root_device)  # Lightning has moved it to the CPU
            shares = target_classes(trainer).reported_shares(trainer).tolist()
            results["target_class_shares"] = {
                name: round(share, 4) for name, share in zip(model.class_names, shares, strict=True)
            }
        predictions = predict_target(trainer, model, data, folder)
        if trainer.is_global_zero:
            answered = {prediction.class_name for prediction in predictions}
            if model.per_point:
                answered |= {
                    model.class_names[label] for label in evaluation.outputs[Domain.TARGET].predictions.unique()
                }
            results["never_predicted"] = [name for name in model.class_names if name not in answered]
            figures, rows = {}, self.metrics.rows
            if self.parsed.config.report:
                figures = write_report(folder, results, rows, evaluation, self.views, model, data, predictions)
            if self.tracking is not None:
                self.tracking.finish(results, figures, chosen)
            write_results(folder, results)  # last, because it marks the run as finished
            # After the warm-up is comparable only if it was scored on the same samples.
            history = evaluation.history if data.validate_on_test else []
            warmed_up = next((row for row in history if row["epoch"] == model.schedule.warmup_epochs - 1), None)
            if prints_scores:
                say("\n".join(closing_lines(results, warmed_up, folder)))
        return RunResult(model.cpu().eval(), results, predictions, folder)
