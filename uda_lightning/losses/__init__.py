"""Losses as pure functions of tensors. All compute in at least float32, and never wait on the host."""

from uda_lightning.losses.adversarial import (
    certainty_weights,
    domain_loss,
    multilinear_map,
    randomised_multilinear_map,
    reverse_gradient,
)
from uda_lightning.losses.augmentation import augmentation_loss, augmentation_offsets
from uda_lightning.losses.chamfer import chamfer_distance
from uda_lightning.losses.classification import cross_entropy, mixed_cross_entropy, prototype_loss, soft_cross_entropy
from uda_lightning.losses.discrepancy import class_conditional_mmd, gaussian_kernels, mmd, shared_classes
from uda_lightning.losses.information import class_confusion, entropy, information_loss, probabilities_of

__all__ = [
    "augmentation_loss",
    "augmentation_offsets",
    "certainty_weights",
    "chamfer_distance",
    "class_conditional_mmd",
    "class_confusion",
    "cross_entropy",
    "domain_loss",
    "entropy",
    "gaussian_kernels",
    "information_loss",
    "mixed_cross_entropy",
    "mmd",
    "multilinear_map",
    "probabilities_of",
    "prototype_loss",
    "randomised_multilinear_map",
    "reverse_gradient",
    "shared_classes",
    "soft_cross_entropy",
]
