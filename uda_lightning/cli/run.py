"""One training run, from parsed settings to a finished folder."""

import os
import re
import secrets
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.plugins.io import CheckpointIO

from uda_lightning.callbacks import AtomicCheckpointIO, Evaluation, SaveCheckpoints
from uda_lightning.callbacks.feature_views import FeatureViews
from uda_lightning.callbacks.support import find_callback
from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.cli.metrics_file import MetricsFile
from uda_lightning.cli.parsing import AdaptationCLI
from uda_lightning.cli.run_folder import RunRecord, choose_folder, write_results
from uda_lightning.cli.run_outputs import predict_target, print_scores, write_report
from uda_lightning.cli.stored_settings import data_places, with_absolute_paths
from uda_lightning.cli.tracking import Tracking
from uda_lightning.errors import require
from uda_lightning.inference.loading import read_checkpoint, start_from
from uda_lightning.methods.checkpoint_format import KEY


def evaluation_of(trainer: L.Trainer) -> Evaluation:
    evaluation = find_callback(trainer, Evaluation)
    assert evaluation is not None
    return evaluation


class Run:
    """A new run or, given a checkpoint and its path, a resumed one. Nothing is written before `execute`."""

    def __init__(
        self, cli: AdaptationCLI, resumed: Path | None = None, checkpoint: dict[str, Any] | None = None
    ) -> None:
        self.cli, self.resumed = cli, resumed
        settings, config = cli.settings(), cli.config
        last_epoch = checkpoint["epoch"] if checkpoint is not None else -1
        self._check_length(last_epoch)
        require(config.trainer.enable_checkpointing is not False, "A run needs enable_checkpointing.")
        if checkpoint is None and config.start_from is not None:
            checkpoint = read_checkpoint(config.start_from)
        cli.build(checkpoint)
        if checkpoint is not None and resumed is None:
            start_from(cli.model, checkpoint, config.start_from)

        header = {} if checkpoint is None else checkpoint[KEY]
        same_data = data_places(header.get("settings")) == data_places(with_absolute_paths(settings))
        folder = choose_folder(config.trainer.default_root_dir, resumed if same_data else None)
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
        self.tracking = Tracking(cli.config_init.wandb, folder, run_id) if config.wandb.enabled else None

    def _check_length(self, last_epoch: int) -> None:
        epochs, rounds = self.cli.config.trainer.max_epochs, self.cli.config.self_training
        if epochs not in (None, -1):
            epochs += rounds.rounds * rounds.epochs_per_round
            require(epochs >= 1, "max_epochs must be at least 1.")
            require(last_epoch < epochs, f"The checkpoint has already trained for {last_epoch + 1} epochs.")

    def _trainer(self) -> L.Trainer:
        cli, folder = self.cli, self.record.folder
        plugins = cli.trainer_objects("plugins")
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(AtomicCheckpointIO())
        callbacks = [
            cli.config_init.self_training,
            self.record,
            SaveCheckpoints(folder / "checkpoints", self.select_by),
        ]
        return cli.instantiate_trainer(
            default_root_dir=str(folder),
            logger=[self.metrics, *([self.tracking.logger] if self.tracking else []), *cli.trainer_objects("logger")],
            plugins=plugins,
            enable_autolog_hparams=False,  # the record logs the whole config
            callbacks=[*cli.trainer_objects("callbacks"), *callbacks, *([self.views] if cli.config.report else [])],
        )

    def execute(self) -> int:
        keep_freed_memory()
        trainer, failed = self._trainer(), True
        try:
            trainer.fit(self.cli.model, datamodule=self.cli.datamodule, ckpt_path=self.resumed, weights_only=True)
            self._finish(trainer)
            failed = False
        finally:
            if self.tracking is not None:
                self.tracking.close(failed)
        return 0

    def _load_chosen(self, trainer: L.Trainer, folder: Path) -> Path:
        last, best = folder / "checkpoints" / "last.ckpt", folder / "checkpoints" / "best.ckpt"
        if trainer.strategy.broadcast(not last.exists()):  # a finished run was resumed into a new folder
            trainer.save_checkpoint(last)
        if self.select_by is None:
            return last
        require(best.exists(), "No validation ran, so select_by has nothing to choose from.")
        self.cli.model.load_state_dict(read_checkpoint(best)["state_dict"])
        return best

    def _finish(self, trainer: L.Trainer) -> None:
        model, data, seconds = self.cli.model, self.cli.datamodule, self.record.seconds
        folder = trainer.strategy.broadcast(self.record.folder)  # each process drew a name, and the first one's counts
        self.record.write_config(trainer)
        chosen = self._load_chosen(trainer, folder)
        trainer.test(model, datamodule=data, verbose=False)
        evaluation = evaluation_of(trainer)
        results = self.record.results(trainer, evaluation, seconds)
        predictions = predict_target(trainer, model, data, folder)
        if not trainer.is_global_zero:
            return
        figures = {}
        if self.cli.config.report:
            figures = write_report(folder, results, self.metrics.rows, evaluation, self.views, model, data, predictions)
        if self.tracking is not None:
            self.tracking.finish(results, figures, chosen)
        write_results(folder, results)  # last, because it marks the run as finished
        print_scores(results, evaluation.history if data.validate_on_test else [], model.schedule)
        print(f"Run folder: {folder}")
