"""The method AdaptSegMap."""

from typing import Any

import torch
import torch.nn.functional as F

from uda_lightning import losses, ops
from uda_lightning.data import PairedBatch
from uda_lightning.methods.base import AdaptationModule, Terms
from uda_lightning.networks.discriminators import LayoutDiscriminator


class AdaptSegMap(AdaptationModule):
    """A discriminator judges the layout of predicted parts, and the segmenter makes the target's pass for the source's.

    Adapting the output space of a segmenter (Tsai et al., 2018), on points.

    Args:
        fooling_weight: The weight of that loss for the segmenter.
        k: Neighbours in space that the discriminator compares.
    """

    tasks = ("segmentation",)

    def __init__(self, fooling_weight: float = 0.001, k: int = 20, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fooling_weight, self.k = fooling_weight, k
        self.adversary = LayoutDiscriminator(self.num_classes)

    def losses(self, batch: PairedBatch) -> Terms:
        source, target = self.encode_pair(batch)
        source_graph, target_graph = (ops.nearest_neighbours(part.inputs, self.k) for part in batch)
        source_map, target_map = (part.logits.softmax(-1, self.classifier.weight.dtype) for part in (source, target))
        # Detaching one side of each loss does the work of the paper's two optimisers.
        frozen = {name: parameter.detach() for name, parameter in self.adversary.named_parameters()}
        passes_for_source = torch.func.functional_call(self.adversary, frozen, (target_map, target_graph))
        return {
            "source": losses.cross_entropy(source.logits, batch.source.labels),
            "fooling": self.fooling_weight * F.softplus(-passes_for_source).mean(),
            "discriminator": losses.domain_loss(
                self.adversary(source_map.detach(), source_graph), self.adversary(target_map.detach(), target_graph)
            ),
        }
