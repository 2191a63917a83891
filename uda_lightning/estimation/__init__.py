"""What can be learnt about a target from features alone: its classes, their shares, and what is novel in it."""

from uda_lightning.data.batches import UNKNOWN
from uda_lightning.estimation.matching import Matching, match_classes
from uda_lightning.estimation.novelty import Novelty, find_unknown, summarise_source

__all__ = ["UNKNOWN", "Matching", "Novelty", "find_unknown", "match_classes", "summarise_source"]
