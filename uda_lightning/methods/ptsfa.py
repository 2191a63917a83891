"""The method PTSFA."""

from typing import Any, Literal

import lightning as L

from uda_lightning.callbacks import IntermediateDomains, LambdaSchedule, Phase, Pools, schedule_of
from uda_lightning.callbacks.intermediate_domains import Selection
from uda_lightning.callbacks.support import find_callback
from uda_lightning.data import PairedBatch
from uda_lightning.errors import require
from uda_lightning.losses import augmentation_loss, cross_entropy, prototype_loss
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks import ClassStatistics, SampleValues


class PTSFA(AdaptationModule):
    """Moves source features towards a series of intermediate domains, and draws both domains to their class means.

    `L = α L_aug + β L_ida(source) + γ L_ida(target)`, after a warm-up of plain cross-entropy.

    Progressive target-styled feature augmentation (Wang et al., arXiv 2311.16474).

    Args:
        warmup_epochs: A tenth of the run by default.
        stage_epochs: τ; a twentieth of the run by default.
        max_strength: λ0, which scales the covariance by the end of the run.
        temperature: κ.
        augmentation_weight: α.
        source_approach_weight: β.
        target_approach_weight: γ.
        augment: False puts plain cross-entropy in the place of L_aug.
        selection: Fill an intermediate domain with a share of each class, or by a confidence threshold.
        share_step: Move the shares by this much a stage, rather than evenly over the run.
        decrease_source: Take less of the source each stage.
        increase_target: Take more of the target each stage.
        pseudo_labels: Label the target for L_ida by the stage's pool, as the paper does, or by each step's own
            prediction, as its authors' code does. For segmentation, `pool` needs the points' order to stay.

    Example:
        >>> model = PTSFA(num_classes=10, backbone="dgcnn")
        >>> L.Trainer(max_epochs=100).fit(model, datamodule=PointCloudDataModule("cad/", "scans/"))
    """

    tasks = ("classification", "segmentation")

    def __init__(
        self,
        warmup_epochs: int | None = None,
        stage_epochs: int | None = None,
        max_strength: float = 0.25,
        temperature: float = 2.0,
        augmentation_weight: float = 1.0,
        source_approach_weight: float = 1.0,
        target_approach_weight: float = 1.0,
        augment: bool = True,
        selection: Selection = "ratio",
        share_step: float | None = None,
        decrease_source: bool = True,
        increase_target: bool = True,
        pseudo_labels: Literal["pool", "step"] = "pool",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(temperature > 0, "temperature must be above 0.")
        require(warmup_epochs is None or warmup_epochs >= 0, "warmup_epochs cannot be negative.")
        self.warmup_epochs, self.max_strength, self.temperature = warmup_epochs, max_strength, temperature
        self.augment, self.augmentation_weight = augment, augmentation_weight
        self.source_approach_weight, self.target_approach_weight = source_approach_weight, target_approach_weight
        self.stages = IntermediateDomains(stage_epochs, selection, share_step, decrease_source, increase_target)
        self.intermediate_domain = ClassStatistics(self.num_classes, self.num_features)
        self.pool_labels = SampleValues() if pseudo_labels == "pool" else None

    def method_callbacks(self) -> list[L.Callback]:
        return [self.stages, LambdaSchedule(self.max_strength)]

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        stages = find_callback(trainer, IntermediateDomains)
        starts_stage = stages is not None and stages.starts_stage(schedule_of(trainer))
        if self.pool_labels is not None and (starts_stage or pools.target_changed):
            self.pool_labels.update(pools.target.predictions)

    def losses(self, batch: PairedBatch) -> Terms:
        labels = batch.source.labels
        source, target = self.encode_pair(batch)  # in the warm-up too, for the target's statistics
        if self.schedule.phase is Phase.WARM_UP:
            return {"source": cross_entropy(source.logits, labels)}

        if self.augment:
            offsets = self.intermediate_domain.offsets(self.classifier.weight, self.strength)
            supervised = augmentation_loss(source.logits, labels, offsets)
        else:
            supervised = cross_entropy(source.logits, labels)
        pseudo_labels = target.logits.argmax(-1) if self.pool_labels is None else self.pool_labels(batch.target.indices)
        means = self.intermediate_domain.mean
        return {
            "augmentation": self.augmentation_weight * supervised,
            "source_approach": self.source_approach_weight
            * prototype_loss(source.features, means, labels, self.temperature),
            "target_approach": self.target_approach_weight
            * prototype_loss(target.features, means, pseudo_labels, self.temperature),
        }
