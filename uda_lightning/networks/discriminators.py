"""Networks that tell the domains apart. None has BatchNorm, which would erase the very difference they look for."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_lightning import losses, ops
from uda_lightning.networks.heads import Linear, mlp
from uda_lightning.networks.network import Encoding


class DomainDiscriminator(nn.Module):
    """DANN's adversary. It learns at full strength; the features get its gradient reversed and scaled by `strength`.

    Args:
        in_width: That of the features.
        hidden_width: Of its two hidden layers.
    """

    def __init__(self, in_width: int, hidden_width: int = 1024) -> None:
        super().__init__()
        self.layers = mlp(in_width, hidden_width, hidden_width, 1, dropout=0.5)

    def forward(self, source: Tensor, target: Tensor, strength: float, weights: Tensor | None = None) -> Tensor:
        """The domain loss of two batches of features."""
        logits = self.layers(losses.reverse_gradient(torch.cat([source, target]), strength))
        return losses.domain_loss(logits[: len(source)], logits[len(source) :], weights)


class ConditionalDiscriminator(nn.Module):
    """CDAN's adversary, which sees features through their outer product with the predictions.

    Past `largest_exact_map` values the product is replaced by a fixed random projection of `random_map_width`.

    Args:
        num_features: D.
        num_classes: C.
        hidden_width: Of its two hidden layers.
        largest_exact_map: The most values C·D for which the product is exact.
        random_map_width: The width that is used beyond that.
    """

    of_features: Tensor
    of_classes: Tensor

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        hidden_width: int = 1024,
        largest_exact_map: int = 20_000,
        random_map_width: int = 4096,
    ) -> None:
        super().__init__()
        self.is_exact = num_features * num_classes <= largest_exact_map
        if not self.is_exact:
            self.register_buffer("of_features", torch.randn(num_features, random_map_width))
            self.register_buffer("of_classes", torch.randn(num_classes, random_map_width))
        self.discriminator = DomainDiscriminator(
            num_features * num_classes if self.is_exact else random_map_width, hidden_width
        )

    def _condition(self, encoding: Encoding) -> Tensor:
        probabilities = losses.probabilities_of(encoding.logits)
        if self.is_exact:
            return losses.multilinear_map(encoding.features, probabilities)
        return losses.randomised_multilinear_map(encoding.features, probabilities, self.of_features, self.of_classes)

    def forward(
        self, source: Encoding, target: Encoding, strength: float, entropy_conditioning: bool = False
    ) -> Tensor:
        """The domain loss. The features get its gradient reversed and scaled by `strength`."""
        weights = losses.certainty_weights(torch.cat([source.logits, target.logits])) if entropy_conditioning else None
        return self.discriminator(self._condition(source), self._condition(target), strength, weights)


class LayoutDiscriminator(nn.Module):
    """Judges per-point class probabilities by how they lie among neighbours in space. It never sees coordinates."""

    def __init__(self, num_classes: int, widths: tuple[int, int, int] = (64, 128, 256)) -> None:
        super().__init__()
        self.edges = nn.ModuleList([Linear(num_classes, 2 * widths[0]), Linear(widths[0], 2 * widths[1])])
        self.hidden, self.output = Linear(widths[1], widths[2]), Linear(widths[2], 1)

    @ops.full_precision
    def forward(self, probabilities: Tensor, neighbours: Tensor) -> Tensor:
        features = probabilities
        for edge in self.edges:  # an EdgeConv without normalisation
            features = ops.edge_max(edge(features), neighbours, 0.2)
        return self.output(F.leaky_relu(self.hidden(features), 0.2))[..., 0]
