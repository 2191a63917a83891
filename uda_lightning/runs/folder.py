"""The folder that a run writes: its place, its config, and its results."""

import hashlib
import json
import os
import platform
import secrets
import time
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import lightning as L
import yaml

from uda_lightning.callbacks import Evaluation, schedule_of
from uda_lightning.callbacks.support import model_of, paired_data
from uda_lightning.data import PairedDataModule, PointCloudDataModule, SceneDataModule
from uda_lightning.data.files import FileDataModule
from uda_lightning.evaluation import chosen_validation
from uda_lightning.training.checkpoint_format import KEY, method_name
from uda_lightning.writing import write_text

DEFAULT_ROOT = "runs"
_OUTPUTS = ("results.json", "predictions.csv", "predictions", "report.html")


def _slurm_tag(settings: dict[str, Any]) -> str | None:
    """The same for each start of one command in one job."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]
    return f"job{os.environ['SLURM_JOB_ID']}-{digest}"


def requeued_checkpoint(settings: dict[str, Any]) -> Path | None:
    """Where this run had got to, if SLURM has started its job again."""
    tag, root = _slurm_tag(settings), Path(settings["trainer"]["default_root_dir"] or DEFAULT_ROOT)
    if tag is None or os.environ.get("SLURM_RESTART_COUNT", "0") == "0":
        return None
    return max(root.glob(f"*_{tag}/checkpoints/last.ckpt"), default=None)


def choose_folder(settings: dict[str, Any], resumed: Path | None) -> Path:
    """A run goes on in its own folder only from its `last.ckpt`. Anything else gets a new one."""
    root = settings["trainer"]["default_root_dir"]
    if resumed is not None and resumed.name == "last.ckpt":
        folder = resumed.absolute().parent.parent
        is_run = resumed.absolute().parent.name == "checkpoints" and (folder / "config.yaml").is_file()
        if is_run and (root is None or folder.resolve().is_relative_to(Path(root).resolve())):
            return folder
    name = (time.strftime("%Y-%m-%d_%H-%M-%S"), secrets.token_hex(2), _slurm_tag(settings))
    return Path(root or DEFAULT_ROOT, "_".join(filter(None, name)))


def _set_aside_outputs(folder: Path) -> None:
    """They describe weights that are about to change, and someone may have corrected them by hand."""
    outputs = [folder / name for name in _OUTPUTS if (folder / name).exists()]
    if outputs:
        aside = next(place for number in count(1) if not (place := folder / f"earlier_{number}").exists())
        aside.mkdir()
        for path in outputs:
            path.rename(aside / path.name)


def scores_of(evaluation: Evaluation, data: PairedDataModule, source_summary: dict[str, Any]) -> dict[str, Any]:
    """A test's scores, with what a reader needs to judge them."""
    scores: dict[str, Any] = dict(evaluation.scores)
    for domain, outputs in evaluation.outputs.items():
        if f"{domain}_accuracy" in scores and outputs.labels is not None:
            scores[f"{domain}_samples_scored"] = int((outputs.labels.view(len(outputs.labels), -1) >= 0).any(1).sum())
    if isinstance(data, FileDataModule):
        scores["copies_of_source"] = data.count_copies(source_summary)
    if isinstance(data, PointCloudDataModule | SceneDataModule):
        scores["removed_points"] = {one.value: int(data.summary(one).removed_points.sum()) for one in data.domains}
    if isinstance(data, SceneDataModule):
        for domain, confusion in evaluation.scene_confusions.items():
            if confusion.any():
                scores[f"{domain}_samples_scored"] = len(data.scored_scenes(domain)[0])
                scores[f"{domain}_points_scored"] = int(confusion.sum())
        scores["ignored_points"] = {one.value: data.ignored_points(one) for one in data.domains}
        scores |= {name: data.preprocessing[name] for name in ("voxel_size", "attributes")}
    return scores


class RunRecord(L.Callback):
    """Writes config.yaml once training really starts, and keeps in checkpoints what a resumed run must know."""

    def __init__(self, folder: Path, settings: dict[str, Any], run_id: str) -> None:
        self.folder, self.settings, self.run_id = folder, settings, run_id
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
            _set_aside_outputs(self.folder)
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
        model = model_of(trainer)
        sizes = data.split_sizes()
        rule, epoch = "last epoch", trainer.current_epoch - 1
        if select_by != "last":
            rule = f"{'oracle: ' * select_by.startswith('target_')}highest validation {select_by}"
            epoch = int(evaluation.history[chosen_validation(evaluation.history, select_by)]["epoch"])
        return {
            "method": method_name(type(model)),
            **scores_of(evaluation, data, model.source_summary),
            "oracle": model.is_oracle,
            "target_labels_used": model.target_labels_used,
            "added_classes": data.added_classes,
            "checkpoint": f"checkpoints/{'last' if select_by == 'last' else 'best'}.ckpt",
            "checkpoint_rule": rule,
            "epoch": epoch,
            "self_training_epochs": schedule_of(trainer).self_training_epochs * model.adapts,
            **({} if model.adapts else {"source_alone": True}),
            "target_scored_on": "test" if "test" in sizes["target"] else "train",
            "seed": self.settings["seed_everything"],
            "training_seconds": round(seconds, 1),
            "splits": sizes,
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in ("uda-lightning", "torch", "lightning", "timm", "numba", "numpy")},
        }


def write_results(folder: Path, results: dict[str, Any]) -> None:
    write_text(folder / "results.json", json.dumps(results, indent=2) + "\n")
