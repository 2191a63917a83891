"""The folder that a run writes: its place, its config, and its results."""

import json
import platform
import secrets
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lightning as L
import yaml

from uda_lightning.callbacks import Evaluation, schedule_of
from uda_lightning.callbacks.support import paired_data, uses_target_labels
from uda_lightning.cli.stored_settings import with_absolute_paths
from uda_lightning.evaluation import chosen_validation
from uda_lightning.methods.checkpoint_format import KEY, method_name
from uda_lightning.writing import write_text

DEFAULT_ROOT = "runs"


def choose_folder(root: str | None, resumed: Path | None) -> Path:
    """A run goes on in its own folder only from its `last.ckpt`. Anything else gets a new one."""
    if resumed is not None and resumed.name == "last.ckpt":
        folder = resumed.absolute().parent.parent
        is_run = resumed.absolute().parent.name == "checkpoints" and (folder / "config.yaml").is_file()
        if is_run and (root is None or folder.resolve().is_relative_to(Path(root).resolve())):
            return folder
    return Path(root or DEFAULT_ROOT) / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"


class RunRecord(L.Callback):
    """Writes config.yaml once training really starts, and keeps in checkpoints what a resumed run must know."""

    def __init__(self, folder: Path, settings: dict[str, Any], run_id: str) -> None:
        self.folder, self.settings, self.run_id = folder, with_absolute_paths(settings), run_id
        self._started, self._earlier_seconds, self._written = time.monotonic(), 0.0, False

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._started = time.monotonic()

    def on_train_epoch_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.write_config(trainer)

    def write_config(self, trainer: L.Trainer) -> None:
        if trainer.is_global_zero and not self._written:
            self._written = True
            (self.folder / "results.json").unlink(missing_ok=True)  # it describes weights that are about to change
            write_text(self.folder / "config.yaml", yaml.safe_dump(self.settings, sort_keys=False, allow_unicode=True))
            for logger in trainer.loggers:
                logger.log_hyperparams(self.settings)

    def on_save_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(KEY, {}).update(settings=self.settings, run_id=self.run_id)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._earlier_seconds = state_dict["seconds"]

    def results(self, trainer: L.Trainer, evaluation: Evaluation, seconds: float) -> dict[str, Any]:
        """What results.json holds, given the evaluation of the chosen checkpoint."""
        data, select_by = paired_data(trainer), self.settings["select_by"]
        model: Any = trainer.lightning_module
        sizes = data.split_sizes()
        rule, epoch = "last epoch", trainer.current_epoch - 1
        if select_by != "last":
            rule = f"{'oracle: ' * select_by.startswith('target_')}highest validation {select_by}"
            epoch = int(evaluation.history[chosen_validation(evaluation.history, select_by)]["epoch"])
        return {
            "method": method_name(type(model)),
            **evaluation.scores,
            "oracle": model.is_oracle or uses_target_labels(trainer),
            "checkpoint": f"checkpoints/{'last' if select_by == 'last' else 'best'}.ckpt",
            "checkpoint_rule": rule,
            "epoch": epoch,
            "self_training_epochs": schedule_of(trainer).self_training_epochs,
            "target_scored_on": "test" if "test" in sizes["target"] else "train",
            "seed": self.settings["seed_everything"],
            "training_seconds": round(seconds, 1),
            "splits": sizes,
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in ("uda-lightning", "torch", "lightning", "timm", "numba", "numpy")},
        }


def write_results(folder: Path, results: dict[str, Any]) -> None:
    write_text(folder / "results.json", json.dumps(results, indent=2) + "\n")
