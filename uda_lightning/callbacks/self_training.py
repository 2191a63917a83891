"""Self-paced self-training, as a second phase after any method."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import lightning as L
import torch
from torch import Tensor

from uda_lightning.callbacks.alignment import align_classes, align_parts, part_ranges, share_gap
from uda_lightning.callbacks.plan import schedule_of
from uda_lightning.callbacks.pools import Pools, infer, with_given_labels, without_unknown
from uda_lightning.callbacks.selection import most_confident, neighbour_votes
from uda_lightning.callbacks.support import class_names_of, log_values, model_of, paired_data
from uda_lightning.callbacks.target_classes import target_classes
from uda_lightning.callbacks.target_statistics import reestimate_at_epoch_end
from uda_lightning.data import IGNORED, Domain, PairedBatch
from uda_lightning.errors import require
from uda_lightning.evaluation import Outputs
from uda_lightning.losses import cross_entropy, information_loss
from uda_lightning.training import DomainModel, Phase, Terms
from uda_lightning.transforms import SecondLook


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
        information_weight: The weight of information maximisation on the target. It draws the predictions towards the
            estimate of the target's class shares, and in segmentation towards even shares.
        scan_like: The probability that a target cloud is cropped, stretched and made noisier after it was labelled. It
            applies where the data or the backbone say that the samples are point clouds.
        learning_rate_scale: Scales the model's learning rate, whose schedule starts afresh.
        neighbours: Label a sample by the mean prediction of this many, itself included, that are nearest to it in the
            backbone's features. It is for classification.
        align_within: Correct predictions towards the source's class shares, if before the first round the two differ
            by less than this share of the target. A wider gap is taken to be real. With 0 nothing is corrected.
            In segmentation each cloud is corrected, into the range of shares that its parts have in the source.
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
        neighbours: int = 1,
        align_within: float = 0.0,
    ) -> None:
        require(rounds >= 0 and epochs_per_round >= 1, "Self-training needs rounds >= 0 and epochs_per_round >= 1.")
        require(0 <= threshold <= 1, "The self-training threshold is a probability, from 0 to 1.")
        require(neighbours >= 1, "neighbours counts the sample itself, so it must be at least 1.")
        require(0 <= align_within <= 1, "align_within is a share of the target, from 0 to 1.")
        self.rounds, self.epochs_per_round = rounds, epochs_per_round
        self.threshold, self.threshold_step = threshold, threshold_step
        self.max_threshold = max(threshold, max_threshold)
        self.balance_classes, self.neighbours, self.align_within = balance_classes, neighbours, align_within
        self.source_weight, self.information_weight = source_weight, information_weight
        self.scan_like, self.learning_rate_scale = SecondLook(scan_like), learning_rate_scale
        self.added_epochs, self.aligns = rounds * epochs_per_round, False
        self.pseudo_labels = torch.zeros(0, dtype=torch.long)
        self._part_ranges: Tensor | None = None
        self._shares: Tensor | None = None

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        model_of(trainer, "SelfTraining")

    def _predict(self, model: DomainModel, inputs: Tensor, domain: Domain) -> tuple[Tensor | None, Tensor]:
        # Neighbours after the bottleneck would only repeat the classifier's opinion.
        features = model.network.backbone_output(inputs) if self.neighbours > 1 else None
        return features, model.encode_views(inputs, domain).logits

    def _alignment(self, trainer: L.Trainer, target: Outputs, source_counts: Tensor) -> Callable[[Tensor], Tensor]:
        if target.logits.ndim == 2:
            return partial(align_classes, counts=source_counts)
        if self._part_ranges is None:
            self._part_ranges = part_ranges(paired_data(trainer).splits(Domain.SOURCE).unaugmented, len(source_counts))
        return partial(align_parts, ranges=self._part_ranges)

    def label(self, target: Outputs, round_index: int, align: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Pseudo-labels, with `IGNORED` for the samples or points that are left out."""
        probabilities = target.probabilities
        if self.neighbours > 1:
            assert target.features is not None
            probabilities = neighbour_votes(target.features, target.features, probabilities, self.neighbours)
        if align is not None:
            probabilities = align(probabilities)
        confidence, labels = probabilities.max(-1)
        chosen = confidence > min(self.max_threshold, self.threshold + round_index * self.threshold_step)
        if self.balance_classes:
            share = chosen.double().mean().item()
            chosen = most_confident(confidence.flatten(), labels.flatten(), share).view_as(chosen)
        return torch.where(chosen, labels, IGNORED)

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        module, schedule = model_of(trainer), schedule_of(trainer)
        round_index, within_round = divmod(schedule.epoch - schedule.epochs, self.epochs_per_round)
        if schedule.phase is not Phase.SELF_TRAINING or not module.adapts:
            return
        if self.information_weight and not module.per_point:
            self._shares = target_classes(trainer).estimate(trainer).shares.to(module.device)
        if within_round and len(self.pseudo_labels) and not pools.target_changed:
            return
        whole = with_given_labels(trainer, infer(trainer, Domain.TARGET, encode=partial(self._predict, module)))
        target = without_unknown(trainer, whole)
        source_counts = module.source_prior.counts.cpu()
        gap = share_gap(target.probabilities, source_counts)
        if round_index == within_round == 0:
            for optimizer in trainer.optimizers:  # its moments describe another loss
                optimizer.state.clear()
            # Decided once, because self-training itself narrows a gap that is real.
            self.aligns = gap < self.align_within and bool(source_counts.any())
        labels = self.label(
            target, round_index, self._alignment(trainer, target, source_counts) if self.aligns else None
        )
        counts = labels[labels >= 0].bincount(minlength=target.logits.shape[-1])
        if (counts > 0).sum() < 2:  # training on one class would only teach the model to predict it
            labels.fill_(IGNORED)
            counts.zero_()
            module.print(
                f"Self-training round {round_index + 1}: too few confident labels, so it uses the source alone."
            )
        self.pseudo_labels = (
            torch.full_like(whole.predictions, IGNORED).index_copy(0, target.indices, labels).to(module.device)
        )
        names = class_names_of(module, len(counts))
        values = {f"self_training_target/{name}": count for name, count in zip(names, counts.tolist(), strict=True)}
        share = counts.sum().item() / labels.numel()
        log_values(module, {"self_training/share": share, "self_training/class_gap": gap, **values})

    def _augments(self, model: DomainModel) -> bool:
        return self.scan_like.probability > 0 and model.modality == "points"

    def losses(self, model: DomainModel, batch: PairedBatch) -> Terms:
        """The terms that take the place of the method's own."""
        inputs, pseudo_labels = batch.target.inputs, self.pseudo_labels[batch.target.indices]
        if self._augments(model):  # a model learns little from its own labels on the very inputs that gave them
            inputs, pseudo_labels = self.scan_like(inputs, pseudo_labels)
        source, target = model.encode_pair(batch._replace(target=batch.target._replace(inputs=inputs)))
        return {
            "source": self.source_weight * model.supervised_loss(source.logits, batch.source.labels),
            "pseudo_label": cross_entropy(target.logits, pseudo_labels),
            "information": self.information_weight * information_loss(target.logits, self._shares),
        }

    def on_train_batch_end(self, trainer: L.Trainer, *_: Any, **__: Any) -> None:
        model = model_of(trainer)
        if model.schedule.phase is Phase.SELF_TRAINING and self._augments(model) and model.network.per_domain:
            reestimate_at_epoch_end(trainer, last_epoch=model.schedule.total_epochs - 1)

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if self.rounds and self.neighbours > 1:
            require(not paired_data(trainer).per_point, "neighbours is for classification: set it to 1.")
        self.scan_like.normalize = (paired_data(trainer).preprocessing or {}).get("normalize", "unit_ball")
        self.pseudo_labels, self._part_ranges, self._shares = self.pseudo_labels.to(pl_module.device), None, None

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        is_planned = schedule_of(trainer).self_training_epochs and model_of(trainer).adapts
        if is_planned and not len(self.pseudo_labels) and trainer.is_global_zero:
            warnings.warn(
                "Training was stopped before self-training began. To run the rounds, use `uda-lightning self-train`, "
                "or fit again with max_epochs=0.",
                stacklevel=1,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"pseudo_labels": self.pseudo_labels.cpu(), "aligns": self.aligns}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.pseudo_labels = state_dict["pseudo_labels"]
        self.aligns = state_dict.get("aligns", False)  # format 1 had no alignment
