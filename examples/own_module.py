"""PTSFA's losses and callbacks inside a LightningModule of your own, without the library's base class."""

import lightning as L
import torch
from own_backbone import clusters
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from uda_lightning import losses
from uda_lightning.callbacks import IntermediateDomains, LambdaSchedule, PoolInference
from uda_lightning.data import Domain, PairedBatch, PairedDataModule
from uda_lightning.networks import ClassStatistics


class MyModule(L.LightningModule):
    warmup_epochs = 2  # the callbacks read this
    strength = 0.0  # LambdaSchedule sets this

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32))
        self.classifier = nn.Linear(32, 3)
        self.intermediate_domain = ClassStatistics(num_classes=3, width=32)  # IntermediateDomains fills this

    def encode(self, inputs: Tensor, domain: Domain) -> tuple[Tensor, Tensor]:  # PoolInference calls this
        features = self.features(inputs)
        return features, self.classifier(features)

    def training_step(self, batch: PairedBatch, batch_idx: int) -> Tensor:
        _, logits = self.encode(batch.source.inputs, Domain.SOURCE)
        if self.current_epoch < self.warmup_epochs:
            return losses.cross_entropy(logits, batch.source.labels)
        features, target_logits = self.encode(batch.target.inputs, Domain.TARGET)
        offsets = self.intermediate_domain.offsets(self.classifier.weight, self.strength)
        approach = losses.prototype_loss(features, self.intermediate_domain.mean, target_logits.argmax(1), 2.0)
        return losses.augmentation_loss(logits, batch.source.labels, offsets) + approach

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=3e-3)


def main() -> None:
    L.seed_everything(0)
    target_inputs, target_labels = clusters(600, angle=0.85)  # so far that the source's loss alone is not enough
    data = PairedDataModule(TensorDataset(*clusters(600)), TensorDataset(target_inputs), batch_size=32)
    model, callbacks = MyModule(), [PoolInference(), IntermediateDomains(stage_epochs=1), LambdaSchedule(0.25)]
    L.Trainer(max_epochs=12, callbacks=callbacks).fit(model, datamodule=data)
    _, logits = model.encode(target_inputs, Domain.TARGET)
    print(f"Target accuracy: {(logits.argmax(1) == target_labels).float().mean():.1%}")


if __name__ == "__main__":
    main()
