"""Weights & Biases, which is off unless asked for."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from uda_lightning.terminal import say


@dataclass
class WandbOptions:
    """Weights & Biases.

    Args:
        enabled: Log the run. Without a login it is kept offline.
        project: The project's name.
        entity: The user or team that owns it.
        name: The run's name; its folder's by default.
        log_checkpoint: Upload the final checkpoint as an artifact.
    """

    enabled: bool = False
    project: str = "uda-lightning"
    entity: str | None = None
    name: str | None = None
    log_checkpoint: bool = False


class Tracking:
    """One W&B run, which lives in the run folder and goes on under the same id when training is resumed."""

    def __init__(self, options: WandbOptions, folder: Path, run_id: str) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.options, self.folder = options, folder
        mode = os.environ.get("WANDB_MODE") or ("online" if wandb.login(prompt=False, verify=False) else "offline")
        self.is_offline = mode in ("offline", "dryrun")
        self.logger = WandbLogger(
            name=options.name or folder.name,
            save_dir=folder.absolute(),  # W&B's service may have another working directory
            id=run_id,
            project=options.project,
            entity=options.entity,
            mode=mode,
        )

    def finish(self, results: dict[str, Any], figures: dict[str, bytes], checkpoint: Path) -> None:
        import wandb

        run = self.logger.experiment
        run.log({f"figures/{name}": wandb.Image(Image.open(io.BytesIO(png))) for name, png in figures.items()})
        run.summary.update(results)
        if self.options.log_checkpoint:
            artifact = wandb.Artifact(f"model-{run.id}", type="model")
            artifact.add_file(str(checkpoint))
            run.log_artifact(artifact)

    def close(self, failed: bool) -> None:
        import wandb

        if wandb.run is not None:
            wandb.finish(exit_code=int(failed))
            if self.is_offline:
                runs = f"{self.folder}/wandb/offline-run-*"
                say(f"W&B ran offline. To upload: wandb login && wandb sync {runs}", to_errors=True)
