"""The loss on the few target labels that a user hands over. It is added to any method's."""

import torch
from torch import Tensor

from uda_lightning.data import Domain, SourceBatch
from uda_lightning.losses import cross_entropy
from uda_lightning.networks.network import running_statistics
from uda_lightning.training.model import DomainModel
from uda_lightning.transforms import SecondLook

_AUGMENTED_SHARE = 0.7
_LEAST_SHARE = 0.01


def given_label_loss(model: DomainModel, labelled: SourceBatch) -> Tensor:
    """So few samples say little about the target's statistics or its rare classes.

    They therefore pass through the network as in prediction, and the logits are adjusted by their own class shares.
    """
    inputs, labels = labelled.inputs, labelled.labels
    if model.modality == "points":
        look = SecondLook(_AUGMENTED_SHARE, normalize=(model.preprocessing or {}).get("normalize", "unit_ball"))
        inputs, _ = look(inputs, labels)
    with running_statistics(model):
        logits = model.encode(inputs, Domain.TARGET).logits
    shares = (labels[:, None] == torch.arange(model.num_classes, device=labels.device)).float().mean(0)
    return cross_entropy(logits + (shares + _LEAST_SHARE).log(), labels)
