"""Self-paced self-training, as a second phase after any method."""

from typing import Any
from weakref import WeakSet

import lightning as L
import torch
from torch import Tensor

from uda_lightning.callbacks.pools import Pools
from uda_lightning.callbacks.schedule import Phase, schedule_of
from uda_lightning.callbacks.selection import most_confident
from uda_lightning.callbacks.support import class_names_of, log_values
from uda_lightning.callbacks.target_statistics import reestimate_at_epoch_end
from uda_lightning.data import IGNORED
from uda_lightning.errors import require
from uda_lightning.evaluation import Outputs
from uda_lightning.ops.scan_like import is_cloud

# So that a trainer that fits twice is extended once, and a callback that is used again extends the next.
_extended: WeakSet[L.Trainer] = WeakSet()


class SelfTraining(L.Callback):
    """Adds rounds after the trainer's `max_epochs`. Each labels the target, then trains on the confident labels.

    Args:
        rounds: How many. With 0 there is no self-training.
        epochs_per_round: The epochs between labellings.
        threshold: The confidence that a label needs in the first round.
        threshold_step: Its rise each round.
        max_threshold: Where it stops rising.
        balance_classes: Take from every class the share that passes overall, so that easy classes do not take over.
        source_weight: The weight of the source's cross-entropy beside the target's.
        information_weight: The weight of information maximisation on the target, which assumes balanced classes.
        scan_like: The probability that a target cloud is made to look scanned anew after it was labelled.
        learning_rate_scale: Scales the model's learning rate, whose schedule starts afresh.
    """

    def __init__(
        self,
        rounds: int = 10,
        epochs_per_round: int = 10,
        threshold: float = 0.8,
        threshold_step: float = 0.01,
        max_threshold: float = 0.95,
        balance_classes: bool = True,
        source_weight: float = 1.0,
        information_weight: float = 0.0,
        scan_like: float = 0.8,
        learning_rate_scale: float = 0.5,
    ) -> None:
        require(rounds >= 0 and epochs_per_round >= 1, "Self-training needs rounds >= 0 and epochs_per_round >= 1.")
        require(0 <= threshold <= 1, "The self-training threshold is a probability, from 0 to 1.")
        self.rounds, self.epochs_per_round = rounds, epochs_per_round
        self.threshold, self.threshold_step, self.max_threshold = (
            threshold,
            threshold_step,
            max(threshold, max_threshold),
        )
        self.balance_classes, self.source_weight, self.learning_rate_scale = (
            balance_classes,
            source_weight,
            learning_rate_scale,
        )
        self.information_weight, self.scan_like = information_weight, scan_like
        self.added_epochs = 0
        self.pseudo_labels = torch.zeros(0, dtype=torch.long)

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        if stage == "fit" and self.rounds and trainer not in _extended and not getattr(trainer, "fast_dev_run", False):
            require(
                trainer.max_epochs not in (None, -1) and trainer.max_steps == -1,
                "Self-training follows the trainer's max_epochs: set that, and not max_steps.",
            )
            require(hasattr(pl_module, "self_training_losses"), "SelfTraining needs an AdaptationModule.")
            _extended.add(trainer)
            self.added_epochs = self.rounds * self.epochs_per_round
            trainer.fit_loop.max_epochs = (trainer.max_epochs or 0) + self.added_epochs

    def label(self, target: Outputs, round_index: int) -> Tensor:
        """Pseudo-labels, with `IGNORED` for the samples or points that are left out."""
        threshold = min(self.max_threshold, self.threshold + round_index * self.threshold_step)
        chosen = target.confidence > threshold
        if self.balance_classes:
            share = chosen.double().mean().item()
            chosen = most_confident(target.confidence.flatten(), target.predictions.flatten(), share).view_as(chosen)
        return torch.where(chosen, target.predictions, IGNORED)

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        schedule, module = schedule_of(trainer), trainer.lightning_module
        round_index, within_round = divmod(schedule.epoch - schedule.epochs, self.epochs_per_round)
        if schedule.phase is not Phase.SELF_TRAINING or within_round:
            return
        if round_index == 0:
            for optimizer in trainer.optimizers:  # its moments describe another loss
                optimizer.state.clear()
        labels = self.label(pools.target, round_index)
        counts = labels[labels >= 0].bincount(minlength=pools.target.logits.shape[-1])
        if (counts > 0).sum() < 2:  # training on one class would only teach the model to predict it
            labels.fill_(IGNORED)
            counts.zero_()
            module.print(
                f"Self-training round {round_index + 1}: too few confident labels, so it uses the source alone."
            )
        self.pseudo_labels = labels.to(module.device)
        names = class_names_of(module, len(counts))
        values = {f"self_training_target/{name}": count for name, count in zip(names, counts.tolist(), strict=True)}
        log_values(module, {"self_training/share": counts.sum().item() / labels.numel(), **values})

    def degrades(self, inputs: Tensor) -> bool:
        return self.scan_like > 0 and is_cloud(inputs)

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        schedule = schedule_of(trainer)
        if (
            schedule.phase is Phase.SELF_TRAINING
            and self.degrades(batch.target.inputs)
            and pl_module.network.per_domain
        ):
            reestimate_at_epoch_end(trainer, last_epoch=schedule.epochs + self.added_epochs - 1)

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.pseudo_labels = self.pseudo_labels.to(pl_module.device)

    def state_dict(self) -> dict[str, Any]:
        return {"pseudo_labels": self.pseudo_labels.cpu()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.pseudo_labels = state_dict["pseudo_labels"]
