"""DataModules that pair a labelled source with an unlabelled target, and the readers behind them."""

from uda_lightning.data.batches import (
    IGNORED,
    Domain,
    LabelledPairedBatch,
    Modality,
    PairedBatch,
    ScoredTargetBatch,
    SourceBatch,
    TargetBatch,
)
from uda_lightning.data.benchmarks.demo import DemoShapes, write_demo_files
from uda_lightning.data.benchmarks.images import DomainNet, Office31, OfficeHome, VisDA2017
from uda_lightning.data.benchmarks.points import GraspNetPC10, PointDA10, PointSegDA
from uda_lightning.data.images.datamodule import ImageDataModule
from uda_lightning.data.images.readers import read_image
from uda_lightning.data.in_memory import ImageDatasets, PointDatasets
from uda_lightning.data.paired import PairedDataModule, Splits
from uda_lightning.data.points.datamodule import PointCloudDataModule
from uda_lightning.data.points.readers import read_points
from uda_lightning.data.scenes.datamodule import SceneDataModule

__all__ = [
    "IGNORED",
    "DemoShapes",
    "Domain",
    "DomainNet",
    "GraspNetPC10",
    "ImageDataModule",
    "ImageDatasets",
    "LabelledPairedBatch",
    "Modality",
    "Office31",
    "OfficeHome",
    "PairedBatch",
    "PairedDataModule",
    "PointCloudDataModule",
    "PointDA10",
    "PointDatasets",
    "PointSegDA",
    "SceneDataModule",
    "ScoredTargetBatch",
    "SourceBatch",
    "Splits",
    "TargetBatch",
    "VisDA2017",
    "read_image",
    "read_points",
    "write_demo_files",
]
