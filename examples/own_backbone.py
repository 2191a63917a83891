"""Your own backbone and Datasets in your own Lightning project.

The target is the source turned, shifted and squeezed. BatchNorm undoes the shift, and IDAL's losses undo the rest.
"""

import lightning as L
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from uda_lightning import IDAL, load
from uda_lightning.data import PairedDataModule, Splits


def clusters(count: int, angle: float = 0.0, shift: float = 0.0) -> tuple[Tensor, Tensor]:
    labels = torch.arange(count) % 3
    angles = labels * 2 * torch.pi / 3 + angle
    return torch.stack([angles.cos(), angles.sin()], dim=1) + 0.2 * torch.randn(count, 2) + shift, labels


def my_backbone() -> nn.Module:
    return nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())


def main() -> None:
    L.seed_everything(0)
    source = Splits(train=TensorDataset(*clusters(600)), val=TensorDataset(*clusters(90)))
    target_inputs, target_labels = clusters(600, angle=0.5, shift=1.0)
    target_inputs[:, 0] *= 0.1
    data = PairedDataModule(source, TensorDataset(target_inputs), batch_size=32)

    model = IDAL(backbone=my_backbone(), feature_dim=32, num_classes=3, discriminator_width=64, learning_rate=3e-3)
    trainer = L.Trainer(max_epochs=8)  # for W&B, add logger=WandbLogger(project="mine")
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint("adapted.ckpt")

    adapted = load("adapted.ckpt", backbone=my_backbone())
    print(f"Target accuracy: {(adapted(target_inputs).argmax(1) == target_labels).float().mean():.1%}")


if __name__ == "__main__":
    main()
