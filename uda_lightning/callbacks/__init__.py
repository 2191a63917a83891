"""Callbacks that do the staging. Each says what it needs from a module and imports no method."""

from uda_lightning.callbacks.evaluation import Evaluation
from uda_lightning.callbacks.intermediate_domains import IntermediateDomains
from uda_lightning.callbacks.lambda_schedule import LambdaSchedule
from uda_lightning.callbacks.loss_monitor import LossMonitor
from uda_lightning.callbacks.plan import schedule_of
from uda_lightning.callbacks.pools import PoolInference, Pools
from uda_lightning.callbacks.progress import RunProgress
from uda_lightning.callbacks.saving import AtomicCheckpointIO, SaveCheckpoints
from uda_lightning.callbacks.self_training import SelfTraining
from uda_lightning.callbacks.source_augmentation import SourceAugmentation
from uda_lightning.callbacks.source_scanning import SourceScanning
from uda_lightning.callbacks.target_balance import TargetBalance
from uda_lightning.callbacks.target_statistics import TargetStatistics
from uda_lightning.training import Phase, Schedule

__all__ = [
    "AtomicCheckpointIO",
    "Evaluation",
    "IntermediateDomains",
    "LambdaSchedule",
    "LossMonitor",
    "Phase",
    "PoolInference",
    "Pools",
    "RunProgress",
    "SaveCheckpoints",
    "Schedule",
    "SelfTraining",
    "SourceAugmentation",
    "SourceScanning",
    "TargetBalance",
    "TargetStatistics",
    "schedule_of",
]
