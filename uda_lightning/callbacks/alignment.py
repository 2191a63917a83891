"""Corrects the target's predictions towards the shares that classes, or parts, have in the source."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from uda_lightning.data.pairing import size_of

# A new cloud lies outside the range of n others like it with probability 2 / (n + 1). From here that is under a tenth.
_FEWEST_CLOUDS = 20
_FITTING_STEPS = 10


def _shares(probabilities: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    return probabilities.flatten(0, -2).mean(0), counts / counts.sum().clamp_min(1)


def share_gap(probabilities: Tensor, counts: Tensor) -> float:
    """The share of predictions `(..., C)` that would have to change class to be in the proportions of `counts`."""
    predicted, wanted = _shares(probabilities, counts)
    return (predicted - wanted).clamp_min(0).sum().item()


def align_classes(probabilities: Tensor, counts: Tensor) -> Tensor:
    """Distribution alignment (Berthelot et al., 2020): weigh each class by its wanted over its predicted share."""
    predicted, wanted = _shares(probabilities, counts)
    return F.normalize(probabilities * (wanted / predicted.clamp_min(1e-6)), p=1, dim=-1)


def part_ranges(clouds: Dataset, num_parts: int) -> Tensor:
    """The least and the greatest share `(2, C)` that each part has in any of these labelled clouds."""
    if size_of(clouds) < _FEWEST_CLOUDS:
        return torch.stack([torch.zeros(num_parts), torch.ones(num_parts)])
    least, greatest = torch.ones(num_parts), torch.zeros(num_parts)
    with torch.random.fork_rng([]):  # a user's Dataset may draw its points at random
        torch.default_generator.manual_seed(0)
        for index in range(size_of(clouds)):
            labels = torch.as_tensor(clouds[index][1]).long()
            shares = labels[labels >= 0].bincount(minlength=num_parts) / len(labels)
            unlabelled = (labels < 0).sum() / len(labels)  # which could be of any part
            least, greatest = least.minimum(shares), greatest.maximum(shares + unlabelled)
    return torch.stack([least, greatest])


def align_parts(probabilities: Tensor, ranges: Tensor) -> Tensor:
    """Reweigh the parts of each cloud `(B, N, C)` until their shares are about within `ranges`.

    This is iterative proportional fitting. A cloud that is already within them is left as it is.
    """
    for _ in range(_FITTING_STEPS):
        shares = probabilities.mean(1, keepdim=True).clamp_min(1e-6)
        probabilities = F.normalize(probabilities * (shares.clamp(*ranges) / shares), p=1, dim=-1)
    return probabilities
