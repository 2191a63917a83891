"""The loss on the few target labels that a user hands over. It is added to any method's."""

from torch import Tensor

from uda_lightning.data import Domain, SourceBatch
from uda_lightning.losses import cross_entropy
from uda_lightning.networks.network import running_statistics
from uda_lightning.training.model import DomainModel
from uda_lightning.transforms import SecondLook

_AUGMENTED_SHARE = 0.7


def given_label_loss(model: DomainModel, labelled: SourceBatch) -> Tensor:
    """So few samples, of so few classes, say nothing about the target's statistics, so they pass as in prediction."""
    inputs, labels = labelled.inputs, labelled.labels
    if model.modality == "points":
        look = SecondLook(_AUGMENTED_SHARE, normalize=(model.preprocessing or {}).get("normalize", "unit_ball"))
        inputs, _ = look(inputs, labels)
    with running_statistics(model):
        return cross_entropy(model.encode(inputs, Domain.TARGET).logits, labels)
