"""The half of every method that does not train: it encodes, predicts, knows its classes, and is saved."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import lightning as L
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from uda_lightning.data import IGNORED, Domain, Modality, PairedBatch, PairedDataModule, SourceBatch
from uda_lightning.data.classes import are_ids
from uda_lightning.data.needs import FrozenBackbone, InputNeeds
from uda_lightning.data.pairing import size_of
from uda_lightning.errors import require
from uda_lightning.estimation import UNKNOWN, Novelty
from uda_lightning.losses import cross_entropy
from uda_lightning.networks import Encoding, Network, PointBackbone
from uda_lightning.networks.state import ClassPrior
from uda_lightning.terminal import is_quiet
from uda_lightning.training import checkpoint_format, frozen_weights
from uda_lightning.training.optimization import Optimization
from uda_lightning.training.schedule import Schedule
from uda_lightning.transforms import Views

Terms = dict[str, Tensor]
NormalizationMode = Literal["per_domain", "shared", "joint"]


class Step(NamedTuple):
    """What the run's plan asks of a training step."""

    transforms: Sequence[Callable[[PairedBatch], PairedBatch]] = ()
    objective: Callable[["DomainModel", PairedBatch], Terms] | None = None  # in place of the method's own


def _domain_of(batch: object) -> Domain:
    return Domain.SOURCE if isinstance(batch, SourceBatch) else Domain.TARGET


class DomainModel(L.LightningModule):
    """A network with statistics for each domain. Callbacks are written against this, and know no method."""

    network: Network
    source_prior: ClassPrior
    optimization: Optimization
    learning_rate: float  # where Lightning's `Tuner` looks for it
    scans_source: bool = False  # whether a virtual sensor wants the source's clouds denser than the network does
    reshapes_inputs: ClassVar[bool] = False  # whether its losses need the samples themselves, and not their features
    adapts: bool = True  # a method that declines to goes on with its own losses in place of self-training
    extra_views: int = 0  # further augmentations of each sample, in a training batch's `views`

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        model._arguments, model._objects = checkpoint_format.constructor_arguments(cls, args, kwargs)
        return model

    def __init__(self, num_classes: int, normalization: NormalizationMode, views: Views) -> None:
        super().__init__()
        self._arguments: dict[str, Any]
        self._objects: list[str]
        # Left to itself, this would copy and pickle a backbone that is given as a module.
        self.save_hyperparameters(dict(self._arguments))
        self.num_classes, self.normalization, self.views = num_classes, normalization, views
        self.class_names = [str(label) for label in range(num_classes)]
        self.preprocessing: dict[str, Any] | None = None
        self.source_summary: dict[str, Any] = {}
        self.novelty: Novelty | None = None
        self.unknown_rows: Tensor | None = None  # a mask of the target's training samples that adaptation leaves out
        self.given_labels: Tensor | None = None  # for each of those, the class that the user gave, or IGNORED
        self.modality: Modality | None = None
        self.per_point = False
        self.is_trained = False
        self.is_oracle = False  # whether target labels have shaped these weights, in this fit or an earlier one
        self.schedule, self.step = Schedule(epochs=1), Step()

    @property
    def backbone(self) -> nn.Module:
        return self.network.backbone

    @property
    def classifier(self) -> nn.Linear:
        return self.network.classifier

    def encode(self, inputs: Tensor, domain: Domain | str = Domain.TARGET) -> Encoding:
        """Features and logits, normalised with that domain's statistics."""
        return self.network(inputs, domain)

    def encode_pair(self, batch: PairedBatch) -> tuple[Encoding, Encoding]:
        """The source's and the target's encodings, in one pass or two as `normalization` says."""
        if self.normalization != "joint" or self.network.keeps_statistics:
            return self.encode(batch.source.inputs, Domain.SOURCE), self.encode(batch.target.inputs, Domain.TARGET)
        both, split = self.encode(torch.cat([batch.source.inputs, batch.target.inputs])), len(batch.source.inputs)
        source = Encoding(both.features[:split], both.logits[:split])
        return source, Encoding(both.features[split:], both.logits[split:])

    def supervised_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The source's loss in a phase that takes the place of the method's own."""
        return cross_entropy(logits, labels)

    def encode_views(self, inputs: Tensor, domain: Domain = Domain.TARGET) -> Encoding:
        """What is scored and predicted: `encode`, with its logits averaged over the test-time views."""
        features, logits = self.encode(inputs, domain)
        others = [self.encode(view, domain).logits for view in self.views.others(inputs)]
        return Encoding(features, sum(others, logits) / (1 + len(others)))

    def assess(self, inputs: Tensor, domain: Domain = Domain.TARGET) -> dict[str, Tensor]:
        """`logits` over the test-time views, each sample's `features` and, once the model has one, its `novelty`."""
        return self.assess_with_backbone(inputs, domain)[0]

    def assess_with_backbone(self, inputs: Tensor, domain: Domain = Domain.TARGET) -> tuple[dict[str, Tensor], Tensor]:
        """Also gives the backbone's own features, which training has not drawn towards the classifier's answers."""
        with self.network.noting_backbone_output() as noted:
            features, logits = self.encode_views(inputs, domain)
        own = self.network.pretrained_part(noted[0]) if noted else features
        novelty = {} if self.novelty is None or not noted else {"novelty": self.novelty(own)}
        return {"logits": logits, "features": features.mean(1) if self.per_point else features, **novelty}, own

    def class_of(self, probabilities: NDArray, novelty: float | None) -> str:
        """The name that is predicted for a sample, which may be `UNKNOWN`."""
        is_unknown = self.novelty is not None and novelty is not None and self.novelty.is_unknown(torch.tensor(novelty))
        return UNKNOWN if is_unknown else self.class_names[probabilities.argmax()]

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits for inputs of the target domain."""
        return self.encode_views(inputs).logits

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        require(hasattr(batch, "inputs"), "Scoring needs a PairedDataModule: pass it as datamodule=.")
        return {
            name: value for name, value in self.assess(batch.inputs, _domain_of(batch)).items() if name != "features"
        }

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        return self.validation_step(batch, batch_idx, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        if not hasattr(batch, "inputs"):  # from a plain DataLoader, with or without labels
            return {"logits": self(batch if isinstance(batch, Tensor) else batch[0])}
        return {"indices": batch.indices, **self.assess(batch.inputs, _domain_of(batch))}

    def print(self, *args: Any, **kwargs: Any) -> None:
        if not is_quiet():
            super().print(*args, **kwargs)

    def input_needs(self) -> InputNeeds:
        """All that a DataModule learns about the model."""
        frozen = FrozenBackbone(self.backbone, self.network.backbone_width) if self.network.frozen else None
        return InputNeeds(getattr(self.backbone, "preprocessing", {}), frozen, self.extra_views, self.scans_source)

    def meet(self, data: PairedDataModule, training: bool) -> None:
        """Refuse data that the model cannot work with, and take from them what a checkpoint must know."""
        is_for_points = any(isinstance(part, PointBackbone) for part in self.backbone.modules())
        self.modality = data.modality or ("points" if is_for_points else None)
        self._take_classes(data)
        self.views.check(data, training)
        require(
            not (training and self.network.poses_inputs and data.keeps_pose),
            "canonical_pose would undo the heading, place or size that these data keep: set it to false.",
        )
        if isinstance(self.backbone, PointBackbone) and (training or data.has_source):
            require(data.per_point == self.per_point, "Set per_point alike in the data and in backbone_options.")
        if isinstance(self.backbone, PointBackbone) and data.num_attributes:
            wanted = data.num_attributes
            require(
                self.backbone.attributes == wanted, f"For these data, set attributes: {wanted} in backbone_options."
            )
        require(
            not (training and self.reshapes_inputs and data.num_attributes),
            f"{type(self).__name__} deforms clouds of x, y and z alone, so it takes no attributes and no scenes.",
        )
        if data.unknown_classes:
            require(not self.per_point and not (training and data.per_point), "unknown_classes is for classification.")
            require(UNKNOWN not in self.class_names, f"With unknown_classes, no class may be called {UNKNOWN!r}.")
        if training:
            self.per_point, self.preprocessing = data.per_point, data.preprocessing
            self.source_summary, self.given_labels = data.source_summary(), None
            if given := data.given_labels():
                self.given_labels = torch.full((size_of(data.splits(Domain.TARGET).train),), IGNORED)
                self.given_labels[list(given)] = torch.tensor(list(given.values()))

    @property
    def target_labels_used(self) -> int:
        """How many target labels were handed over for training, in this fit and in those that it started from."""
        return self.source_summary.get("target_labels_used", 0)

    def _take_classes(self, data: PairedDataModule) -> None:
        if (names := data.names_for(self.num_classes)) is None:
            return
        # A model from Datasets that named no class may learn their names later. Other numbers are other classes.
        is_unnamed = self.preprocessing is None and self.class_names == [str(label) for label in range(len(names))]
        are_names = not are_ids(names)
        require(
            not self.is_trained or names == self.class_names or (is_unnamed and are_names),
            f"The model was trained on the classes {self.class_names}, but the data have {names}. "
            "If they are the same classes, give the data the model's as class_names.",
        )
        self.class_names = list(names)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        # Lightning builds the module before any hook could migrate its arguments.
        file = checkpoint_format.in_current_format(checkpoint_path, kwargs.get("weights_only"))
        return super().load_from_checkpoint(file, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        tuned = {"learning_rate": float(self.learning_rate)} if "learning_rate" in self._arguments else {}
        checkpoint.setdefault(checkpoint_format.KEY, {}).update(
            format=checkpoint_format.FORMAT,
            method=checkpoint_format.method_name(type(self)),
            arguments=self._arguments | tuned,
            objects=self._objects,
            class_names=checkpoint_format.plain(self.class_names),
            preprocessing=checkpoint_format.plain(self.preprocessing),
            per_point=self.per_point,
            oracle=self.is_oracle,
            source=self.source_summary | ({} if self.novelty is None else {"novelty": self.novelty.state()}),
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoint_format.header_of(checkpoint)
        frozen_weights.put_back(checkpoint, self._trainer and self.trainer.ckpt_path)
        if checkpoint["state_dict"].keys() != self.state_dict().keys():  # as from a bare `load_from_checkpoint`
            checkpoint_format.require_objects(header, self._objects)
        current = self.preprocessing
        self.class_names, self.preprocessing, self.is_trained = header["class_names"], header.get("preprocessing"), True
        data = getattr(self._trainer, "datamodule", None)
        if isinstance(data, PairedDataModule):  # Lightning restores a checkpoint after `setup`
            self._take_classes(data)
        self.preprocessing, self.per_point = current or self.preprocessing, bool(header.get("per_point"))
        summary = dict(header["source"])
        self.novelty = Novelty.from_state(summary.pop("novelty")) if "novelty" in summary else None
        self.source_summary = summary | self.source_summary
        self.is_oracle |= bool(header.get("oracle"))
