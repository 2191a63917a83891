"""The base of every method."""

import inspect
import math
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self, get_args

import lightning as L
import torch
from torch import Tensor, nn

from uda_lightning import callbacks
from uda_lightning.callbacks import Phase, Schedule, SelfTraining, TargetBalance
from uda_lightning.callbacks.schedule import refuse_short_run
from uda_lightning.callbacks.support import find_callback, paired_data, reseed, uses_target_labels
from uda_lightning.data import Domain, PairedBatch, PairedDataModule, SourceBatch
from uda_lightning.errors import require
from uda_lightning.methods import checkpoint_format, compatibility
from uda_lightning.methods.optimization import Optimization, OptimizerName, RateSchedule
from uda_lightning.networks import Encoding, FeaturePyramid, Network, PointBackbone
from uda_lightning.networks.backbones import build_backbone
from uda_lightning.networks.state import ClassPrior
from uda_lightning.ops.deformations import turn
from uda_lightning.ops.scan_like import is_cloud, scan_like_with_labels

Terms = dict[str, Tensor]
Normalization = Literal["per_domain", "shared", "joint"]
BackboneOptions = dict[str, bool | int | float | str | list[int] | None]


class AdaptationModule(L.LightningModule):
    """A backbone and a linear classifier. A method subclasses it and writes `losses`.

    Args:
        num_classes: How many classes the source has.
        backbone: `dgcnn`, `pointnet`, a timm model's name, or your own module that gives `(B, D)` or `(B, N, D)`.
        backbone_options: The arguments of a named backbone.
        feature_dim: D, for a backbone of your own that has no `num_features`.
        bottleneck_dim: The width of a Linear-BatchNorm-ReLU layer before the classifier, if there is to be one.
        freeze_backbone: Train only what follows the backbone. `ImageDataModule` then computes its outputs once.
        normalization: `per_domain` passes the domains apart, each with its own running statistics. `shared` passes
            them apart with one set. `joint` passes them as one batch.
        scan_like: The probability that a source cloud is made to look scanned: partly hidden, uneven and noisy.
        rotation_votes: Predict a cloud from this many turns about the up axis. Inference takes that much longer.
        optimizer: SGD has Nesterov momentum of 0.9.
        learning_rate: The starting rate.
        backbone_lr_scale: Scales it for the backbone.
        weight_decay: For all parameters.
        lr_schedule: `cosine` steps each epoch. `inverse` is (1 + 20 p)^-0.75 at progress p.
        compile: Train the backbone through `torch.compile`. Checkpoints are the same either way.
        balance_target: Thin out, in each batch, the classes that are much commoner in the target than in the source.
            It is for classification, with a pretrained backbone.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification",)  # and "segmentation"
    extra_views: ClassVar[int] = 0  # further augmentations of each sample, in a training batch's `views`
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
        normalization: Normalization = "per_domain",
        scan_like: float = 0.0,
        rotation_votes: int = 1,
        optimizer: OptimizerName = "adam",
        learning_rate: float = 1e-3,
        backbone_lr_scale: float = 1.0,
        weight_decay: float = 5e-5,
        lr_schedule: RateSchedule = "cosine",
        compile: bool = False,
        balance_target: bool = False,
    ) -> None:
        super().__init__()
        # Lightning's own `save_hyperparameters` would copy and pickle a backbone that is given as a module.
        self._arguments, self._objects = checkpoint_format.constructor_arguments(type(self), inspect.currentframe())
        self._set_hparams(dict(self._arguments))
        self._hparams_initial, self._log_hyperparams = dict(self._arguments), True
        require(num_classes >= 2, "num_classes must be at least 2.")
        require(normalization in get_args(Normalization), f"normalization must be one of {get_args(Normalization)}.")
        require(0 <= scan_like <= 1, "scan_like is a probability, from 0 to 1.")
        require(1 <= rotation_votes <= 360, "rotation_votes must be from 1 to 360.")
        self.num_classes, self.freeze_backbone, self.compiles = num_classes, freeze_backbone, compile
        self.normalization, self.scan_like, self.rotation_votes = normalization, scan_like, rotation_votes
        self.balance_target = balance_target
        self.optimization = Optimization(optimizer, learning_rate, backbone_lr_scale, weight_decay, lr_schedule)

        built = self.extend_backbone(
            build_backbone(backbone, backbone_options or {}) if isinstance(backbone, str) else backbone
        )
        width = feature_dim or getattr(built, "num_features", 0)
        require(width, "The backbone has no num_features: give the width of its output as feature_dim.")
        self.backbone_width = width
        self.network = Network(
            built, width, num_classes, bottleneck_dim, normalization == "per_domain", freeze_backbone
        )
        self.num_features = self.network.num_features
        self.source_prior = ClassPrior(num_classes)

        self.class_names = [str(label) for label in range(num_classes)]
        self.preprocessing: dict[str, Any] | None = None
        self.per_point = isinstance(built, PointBackbone) and built.head is not None
        self.schedule = Schedule(epochs=1)
        self.is_oracle = False  # whether target labels have shaped these weights, in this fit or an earlier one
        self._batches_hold_features = self._step_is_prepared = False

    # What a method writes or uses.

    def losses(self, batch: PairedBatch) -> Terms:
        """The named terms whose sum is the step's loss, each already weighted."""
        raise NotImplementedError

    def method_callbacks(self) -> list[L.Callback]:
        """The callbacks that the method needs. One of the same class given to the trainer takes its place."""
        return []

    def extend_backbone(self, backbone: nn.Module) -> nn.Module:
        """A chance to wrap the backbone before the classifier is sized for it."""
        return backbone

    @property
    def backbone(self) -> nn.Module:
        return self.network.backbone

    @property
    def classifier(self) -> nn.Linear:
        return self.network.classifier

    def is_cached(self, inputs: Tensor) -> bool:
        """Whether a batch's inputs are already the frozen backbone's outputs."""
        return self._batches_hold_features and inputs.ndim == 2

    def backbone_output(self, inputs: Tensor) -> Tensor:
        """A target's features before the bottleneck."""
        return inputs if self.is_cached(inputs) else self.backbone(inputs)

    def encode(self, inputs: Tensor, domain: Domain | str = Domain.TARGET) -> Encoding:
        """Features and logits, normalised with that domain's statistics."""
        return self.network(inputs, domain, self.is_cached(inputs))

    def encode_pair(self, batch: PairedBatch) -> tuple[Encoding, Encoding]:
        """The source's and the target's encodings, in one pass or two as `normalization` says."""
        if self.normalization != "joint":
            return self.encode(batch.source.inputs, Domain.SOURCE), self.encode(batch.target.inputs, Domain.TARGET)
        both, split = self.encode(torch.cat([batch.source.inputs, batch.target.inputs])), len(batch.source.inputs)
        source = Encoding(both.features[:split], both.logits[:split])
        return source, Encoding(both.features[split:], both.logits[split:])

    def answer(self, inputs: Tensor, domain: Domain = Domain.TARGET) -> Encoding:
        """What is scored and predicted: `encode`, with its logits averaged over the `rotation_votes`."""
        features, logits = self.encode(inputs, domain)
        require(self.rotation_votes == 1 or is_cloud(inputs), "rotation_votes is for point clouds: set it to 1.")
        for vote in range(1, self.rotation_votes):
            # Steps of the golden angle never repeat a view of a shape with right angles, as equal steps would.
            angles = torch.full_like(inputs[:, 0, 0], vote * math.pi * (3 - math.sqrt(5)))
            logits = logits + self.encode(turn(inputs, angles, axis=2), domain).logits
        return Encoding(features, logits / self.rotation_votes)

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits for inputs of the target domain."""
        return self.answer(inputs).logits

    # Training.

    def degrade(self, batch: SourceBatch) -> SourceBatch:
        """The source as training sees it."""
        require(not self.scan_like or is_cloud(batch.inputs), "scan_like is for point clouds: set it to 0.")
        if not self.scan_like:
            return batch
        points, labels = scan_like_with_labels(batch.inputs, batch.labels, self.scan_like)
        return batch._replace(inputs=points, labels=labels)

    def training_step(self, batch: PairedBatch, batch_idx: int) -> dict[str, Any]:
        if self._trainer is not None and self.trainer.training:
            require(self._step_is_prepared, "Your on_train_batch_start must call super(): it sets the schedules.")
        batch = batch._replace(source=self.degrade(batch.source))
        if self.balance_target and self._trainer is not None:
            balance = find_callback(self.trainer, TargetBalance)
            assert balance is not None
            batch = batch._replace(target=balance.resample(batch.target))
        self.source_prior.observe(batch.source.labels)
        if self.schedule.phase is Phase.SELF_TRAINING:
            rounds = find_callback(self.trainer, SelfTraining)
            assert rounds is not None
            terms = rounds.losses(self, batch)
        else:
            terms = self.losses(batch)
        loss = torch.stack([term.float() for term in terms.values()]).sum()
        if self._trainer is not None and self.trainer.world_size > 1:
            # DDP waits for a gradient from every parameter, also from heads that rest in this phase.
            loss = loss + 0 * sum(parameter.flatten()[0] for parameter in self.parameters() if parameter.requires_grad)
        return {"loss": loss, "terms": {name: term.detach().float() for name, term in terms.items()}}

    def on_train_batch_start(self, batch: PairedBatch, batch_idx: int) -> None:
        self.schedule, self._step_is_prepared = callbacks.schedule_of(self.trainer, batch_idx), True
        if batch_idx == 0:
            self.per_point = batch.source.labels.ndim == 2
            compatibility.check_labels(self, batch.source.labels)
            compatibility.check_callbacks(self._default_callbacks(), self.trainer)
        self._set_rates(self.schedule)
        reseed(self.trainer, batch_idx)

    def on_train_epoch_end(self) -> None:
        # A `LearningRateMonitor` looks before the next epoch's first step.
        self._set_rates(replace(self.schedule, epoch=self.schedule.epoch + 1, within_epoch=0.0))

    def _set_rates(self, schedule: Schedule) -> None:
        rounds = find_callback(self.trainer, SelfTraining) if schedule.phase is Phase.SELF_TRAINING else None
        self.optimization.set_rates(self.trainer.optimizers, schedule, rounds.learning_rate_scale if rounds else 1.0)

    def on_fit_start(self) -> None:
        self.is_oracle |= uses_target_labels(self.trainer)
        if not self.training:  # `load` leaves it so, and Lightning would train it that way
            self.train()

    def on_train_start(self) -> None:
        warmup = callbacks.schedule_of(self.trainer).warmup_epochs
        refuse_short_run(self.trainer, warmup + 1, f"the warm-up takes {warmup}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Layers added to a pretrained model learn at the full rate.
        backbones = [part.backbone for part in self.modules() if isinstance(part, Network)]
        pretrained = [part.pretrained if isinstance(part, FeaturePyramid) else part for part in backbones]
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = self.device.type in ("cpu", "cuda") and not (self._trainer and self.trainer.gradient_clip_val)
        return self.optimization.build(self, pretrained, fused)

    def _default_callbacks(self) -> list[L.Callback]:
        staging = [*self.method_callbacks(), *([TargetBalance()] if self.balance_target else [])]
        return [callbacks.PoolInference(), *staging, callbacks.Evaluation(), callbacks.LossMonitor()]

    def configure_callbacks(self) -> list[L.Callback]:
        return [default for default in self._default_callbacks() if find_callback(self.trainer, type(default)) is None]

    # Data, evaluation and checkpoints.

    def setup(self, stage: str) -> None:
        require(
            self.trainer.precision not in ("16-true", "bf16-true"),
            "Statistics need float32 weights: use a mixed precision.",
        )
        data = paired_data(self.trainer) if stage == "fit" else getattr(self.trainer, "datamodule", None)
        if not isinstance(data, PairedDataModule):
            return
        compatibility.check_data(self, data, training=stage == "fit")
        self._batches_hold_features = data.serves_features
        self.class_names = list(data.class_names or self.class_names)
        if stage == "fit":
            self.preprocessing = data.preprocessing
            if self.compiles:
                self.backbone.compile()

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        require(hasattr(batch, "inputs"), "Scoring needs a PairedDataModule: pass it as datamodule=.")
        domain = Domain.SOURCE if isinstance(batch, SourceBatch) else Domain.TARGET
        return {"logits": self.answer(batch.inputs, domain).logits}

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        return self.validation_step(batch, batch_idx, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        if not hasattr(batch, "inputs"):  # from a plain DataLoader, with or without labels
            return {"logits": self(batch if isinstance(batch, Tensor) else batch[0])}
        return {"indices": batch.indices, **self.validation_step(batch, batch_idx, dataloader_idx)}

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        # Lightning builds the module before any hook could migrate its arguments.
        file = checkpoint_format.in_current_format(checkpoint_path, kwargs.get("weights_only"))
        return super().load_from_checkpoint(file, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoint.setdefault(checkpoint_format.KEY, {})
        header.update(
            format=checkpoint_format.FORMAT,
            method=checkpoint_format.method_name(type(self)),
            arguments=self._arguments,
            objects=self._objects,
            class_names=checkpoint_format.plain(self.class_names),
            preprocessing=checkpoint_format.plain(self.preprocessing),
            per_point=self.per_point,
            oracle=self.is_oracle or uses_target_labels(self.trainer),
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoint_format.header_of(checkpoint)
        compatibility.check_classes(header["class_names"], getattr(self._trainer, "datamodule", None))
        if checkpoint["state_dict"].keys() != self.state_dict().keys():  # as from a bare `load_from_checkpoint`
            checkpoint_format.require_objects(header, self._objects)
        self.is_oracle |= bool(header.get("oracle"))
        self.class_names, self.per_point = header["class_names"], bool(header.get("per_point"))
        self.preprocessing = self.preprocessing or header.get("preprocessing")
