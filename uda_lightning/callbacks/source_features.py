"""Either domain in the backbone's own features, from which classes are estimated and the source is summarised."""

import lightning as L
import torch
from torch import Tensor
from torch.utils.data import Dataset

from uda_lightning.callbacks.pools import infer, some_rows
from uda_lightning.callbacks.support import model_of, paired_data
from uda_lightning.data import Domain
from uda_lightning.evaluation import Outputs


def backbone_features(
    trainer: L.Trainer, domain: Domain, rows: list[int] | None = None, dataset: Dataset | None = None
) -> Outputs:
    model = model_of(trainer)

    def encode(inputs: Tensor, domain: Domain) -> tuple[Tensor, Tensor]:
        with model.network.noting_backbone_output() as noted:
            logits = model.encode(inputs, domain).logits
        return noted[0], logits

    return infer(trainer, domain, rows, encode, dataset)


def labelled_features(trainer: L.Trainer, limit: int | None = None, with_given: bool = True) -> tuple[Tensor, Tensor]:
    """The source's features and labels, followed by those of the target samples whose labels were given.

    If the source is gone and left no summary, the target stands in, with the model's own predictions.
    """
    domain = Domain.SOURCE if paired_data(trainer).knows_source else Domain.TARGET
    features, labels = backbone_features(trainer, domain, some_rows(trainer, domain, limit)).labelled_rows()
    given = model_of(trainer).given_labels
    if given is None or not with_given:
        return features, labels
    rows = (given >= 0).nonzero()[:, 0]
    added, _ = backbone_features(trainer, Domain.TARGET, rows.tolist()).labelled_rows()
    return torch.cat([features, added]), torch.cat([labels, given[rows]])
