"""The base of every method."""

from typing import Any, ClassVar, get_args

import lightning as L
import torch
from torch import nn

from uda_lightning.callbacks import Evaluation, LossMonitor, PoolInference
from uda_lightning.callbacks.canonical_pose import PoseBatches
from uda_lightning.callbacks.checks import TrainingChecks, uses_target_labels
from uda_lightning.callbacks.plan import RunPlan
from uda_lightning.callbacks.support import find_callback, paired_data
from uda_lightning.callbacks.target_classes import TargetClasses
from uda_lightning.data import LabelledPairedBatch, PairedBatch, PairedDataModule
from uda_lightning.errors import require, some_of
from uda_lightning.methods.extras import Extras
from uda_lightning.networks import Network, PointBackbone
from uda_lightning.networks.backbones import BackboneOptions, build_backbone
from uda_lightning.networks.state import ClassPrior
from uda_lightning.training import DomainModel, Schedule, Step
from uda_lightning.training import Terms as Terms
from uda_lightning.training.given_labels import given_label_loss
from uda_lightning.training.model import NormalizationMode
from uda_lightning.training.optimization import Optimization, OptimizerName, RateSchedule


class AdaptationModule(DomainModel):
    """A backbone and a linear classifier. A method subclasses it and writes `losses`.

    Args:
        num_classes: How many classes the source has.
        backbone: `dgcnn`, `edge_pyramid`, `edge_unet`, `pointnet`, a timm model, or your own module, which gives
            `(B, D)` or `(B, N, D)`.
        backbone_options: The arguments of a named backbone.
        feature_dim: D, for a backbone of your own that has no `num_features`.
        bottleneck_dim: The width of a Linear-BatchNorm-ReLU layer before the classifier, if there is to be one.
        freeze_backbone: Train only what follows the backbone. `ImageDataModule` then computes its outputs once.
        normalization: `per_domain` passes the domains apart, each with its own running statistics. `shared` passes
            them apart with one set. `joint` passes them as one batch.
        optimizer: SGD has Nesterov momentum of 0.9.
        learning_rate: The starting rate.
        backbone_lr_scale: Scales it for the backbone.
        weight_decay: For all parameters.
        lr_schedule: `cosine` steps each epoch. `inverse` is (1 + 20 p)^-0.75 at progress p.
        compile: Train the backbone through `torch.compile`. Checkpoints are the same either way.
        canonical_pose: Centre each cloud, scale it, and rotate it about the up axis to a heading that depends only on
            its shape. The network then learns several times faster, and needs no `rotation_votes`.
        extras: The arguments of `Extras`, which are the parts that a recipe may add.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification",)  # and "segmentation"
    warmup_epochs: int | None = 0  # None is `warmup_share` of the run
    warmup_share: ClassVar[float] = 0.1
    strength: float = 0.0  # λ, which a `LambdaSchedule` sets

    def __init__(
        self,
        num_classes: int,
        backbone: str | nn.Module = "dgcnn",
        backbone_options: BackboneOptions | None = None,
        feature_dim: int | None = None,
        bottleneck_dim: int | None = None,
        freeze_backbone: bool = False,
        normalization: NormalizationMode = "per_domain",
        optimizer: OptimizerName = "adam",
        learning_rate: float = 1e-3,
        backbone_lr_scale: float = 1.0,
        weight_decay: float = 5e-5,
        lr_schedule: RateSchedule = "cosine",
        compile: bool = False,
        canonical_pose: bool = False,
        **extras: Any,
    ) -> None:
        parts, modes = Extras(**extras), get_args(NormalizationMode)
        require(num_classes >= 2, "num_classes must be at least 2.")
        require(normalization in modes, f"normalization must be one of {modes}.")
        super().__init__(num_classes, normalization, parts.views())
        self.extras, self.freeze_backbone, self.compiles = parts, freeze_backbone, compile
        self.learning_rate = learning_rate
        self.optimization = Optimization(optimizer, backbone_lr_scale, weight_decay, lr_schedule)

        built = build_backbone(backbone, backbone_options or {}) if isinstance(backbone, str) else backbone
        built = self.extend_backbone(built)
        self.backbone_width = feature_dim or getattr(built, "num_features", 0)
        require(self.backbone_width, "The backbone has no num_features: give the width of its output as feature_dim.")
        per_domain = normalization == "per_domain"
        self.network = Network(built, self.backbone_width, num_classes, bottleneck_dim, per_domain, freeze_backbone)
        self.network.poses_inputs, self.scans_source = canonical_pose, parts.scan_like > 0
        self.num_features, self.source_prior = self.network.num_features, ClassPrior(num_classes)
        self.per_point = isinstance(built, PointBackbone) and built.head is not None

    def losses(self, batch: PairedBatch) -> Terms:
        """The named terms whose sum is the step's loss, each already weighted."""
        raise NotImplementedError

    def method_callbacks(self) -> list[L.Callback]:
        """The callbacks that the method needs. One of the same class given to the trainer takes its place."""
        return []

    def extend_backbone(self, backbone: nn.Module) -> nn.Module:
        """A chance to wrap the backbone before the classifier is sized for it."""
        return backbone

    def training_step(self, batch: PairedBatch | LabelledPairedBatch, batch_idx: int) -> dict[str, Any]:
        pair = PairedBatch(batch.source, batch.target)
        for transform in self.step.transforms:
            pair = transform(pair)
        self.source_prior.observe(pair.source.labels)
        terms = self.losses(pair) if self.step.objective is None else self.step.objective(self, pair)
        if isinstance(batch, LabelledPairedBatch):
            terms = terms | {"target_labels": given_label_loss(self, batch.labelled)}
        loss = torch.stack([term.float() for term in terms.values()]).sum()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            # DDP waits for a gradient from every parameter, also from heads that rest in this phase.
            loss = loss + 0 * sum(parameter.flatten()[0] for parameter in self.parameters() if parameter.requires_grad)
        return {"loss": loss, "terms": {name: term.detach().float() for name, term in terms.items()}}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        clips = self._trainer is not None and bool(self.trainer.gradient_clip_val)
        return self.optimization.build(self, self.learning_rate, clips)

    def configure_callbacks(self) -> list[L.Callback]:
        parts = [*self.method_callbacks(), *self.extras.callbacks(), *[PoseBatches()] * self.network.poses_inputs]
        needed = [PoolInference(), *parts, TargetClasses(), Evaluation(), LossMonitor()]
        needed += [TrainingChecks(self.tasks), RunPlan()]
        return [callback for callback in needed if find_callback(self.trainer, type(callback)) is None]

    def setup(self, stage: str) -> None:
        precision, training = self.trainer.precision, stage == "fit"
        require(precision not in ("16-true", "bf16-true"), "Statistics need float32 weights: use a mixed precision.")
        data = paired_data(self.trainer) if training else getattr(self.trainer, "datamodule", None)
        if isinstance(data, PairedDataModule):
            self.meet(data, training)
        if not training:
            return
        missing = [type(callback).__name__ for callback in AdaptationModule.configure_callbacks(self)]
        require(not missing, f"The method needs {some_of(missing)}: your configure_callbacks must include super()'s.")
        self.is_oracle |= uses_target_labels(self.trainer)
        # The plan sets these before each step. `Tuner.lr_find` takes every callback away, and so tunes the first phase.
        self.schedule, self.step = Schedule(epochs=2, warmup_epochs=int(self.warmup_epochs != 0)), Step()
        if not self.training:  # `load` leaves it so, and Lightning would train it that way
            self.train()
        if self.compiles:
            self.backbone.compile()
