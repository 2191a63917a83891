"""PointDA-10, GraspNetPC-10 and PointSegDA."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from uda_lightning.data.batches import Domain
from uda_lightning.data.benchmarks.download import check_counts, google_drive, locate
from uda_lightning.data.catalog import Catalog, Sample, scan_folder
from uda_lightning.data.points.datamodule import PointCloudDataModule
from uda_lightning.data.points.preparation import PointPreparation

PointDADomain = Literal["modelnet", "shapenet", "scannet"]
GraspNetDomain = Literal["synthetic", "kinect", "realsense"]
PointSegDADomain = Literal["adobe", "faust", "mit", "scape"]

_POINTDA = google_drive("PointDA_data.zip", "1-LfJWL5geF9h0Z2QpdTL0n4lShy8wy2J")
_POINTDA_CLASSES = ("bathtub", "bed", "bookshelf", "cabinet", "chair", "lamp", "monitor", "plant", "sofa", "table")
_POINTDA_COUNTS = {"modelnet": (4183, 856), "shapenet": (17378, 2492), "scannet": (6110, 1769)}
_GRASPNET = google_drive("GraspNetPointClouds.zip", "1VVHmsSToFMVccge-LsYJW67IS94rNxWR")
_GRASPNET_COUNTS = {
    "synthetic": {"train": 21429},
    "kinect": {"train": 10973, "test": 2560},
    "realsense": {"train": 10698, "test": 2560},
}
_POINTSEGDA = google_drive("PointSegDAdataset.rar", "1dkU-8Y8K7yZaZjwelVUsxAbBf7JmOX9j")
_POINTSEGDA_COUNTS = {"adobe": (29, 4, 8), "faust": (70, 10, 20), "mit": (118, 17, 34), "scape": (50, 7, 14)}


def _with_validation(catalog: Catalog) -> Catalog:
    """The benchmarks' rule: of the sorted training samples, the last two in every ten are for validation.

    A `validation` folder that a data set brings along is no part of the benchmark.
    """
    train = [sample for sample in catalog.samples if sample.split == "train"]
    train = [sample._replace(split="val") if place % 10 >= 8 else sample for place, sample in enumerate(train)]
    return replace(catalog, samples=train + [sample for sample in catalog.samples if sample.split == "test"])


class PointDA10(PointCloudDataModule):
    """PointDA-10 (Qin et al., 2019): ten classes of furniture from ModelNet, ShapeNet and ScanNet.

    Args:
        source: The labelled domain.
        target: The domain to adapt to.
        root: The unpacked folder, the archive, or where to download it.
        download: Fetch the archive if it is missing.
        remove_strays: Off, since the published protocol uses every point.
    """

    def __init__(
        self,
        source: PointDADomain = "modelnet",
        target: PointDADomain = "shapenet",
        root: str = "data/pointda",
        download: bool = True,
        remove_strays: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            source,
            target,
            source_up_axis="z" if source == "modelnet" else "y",
            target_up_axis="z" if target == "modelnet" else "y",
            per_point=False,
            remove_strays=remove_strays,
            **kwargs,
        )
        self.root, self.download = Path(root).expanduser(), download

    def scan(self, location: Path, domain: Domain) -> Catalog:
        name = location.name
        catalog = super().scan(locate(self.root, [name], _POINTDA, self.download), domain)
        catalog.samples = [
            sample._replace(label=_POINTDA_CLASSES[sample.label]) if isinstance(sample.label, int) else sample
            for sample in catalog.samples
        ]
        return _with_validation(
            check_counts(name, catalog, dict(zip(("train", "test"), _POINTDA_COUNTS[name], strict=True)))
        )

    def preparation(self, domain: Domain, sample: Sample) -> PointPreparation:
        # A repair of the data set: unlike the rest of ShapeNet, its plants are stored with z up.
        is_upright = self.locations[domain][0].name == "shapenet" and sample.path.parent.parent.name == "plant"
        return replace(self.preparations[domain], up_axis="z") if is_upright else self.preparations[domain]


class GraspNetPC10(PointCloudDataModule):
    """GraspNetPC-10 (Shen et al., 2022): ten objects, rendered and scanned. Arguments as `PointDA10`."""

    def __init__(
        self,
        source: GraspNetDomain = "synthetic",
        target: GraspNetDomain = "kinect",
        root: str = "data/graspnet",
        download: bool = True,
        remove_strays: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            source,
            target,
            normalize="none",
            rotate=False,
            jitter=0.0,
            per_point=False,
            remove_strays=remove_strays,
            **kwargs,
        )
        self.root, self.download = Path(root).expanduser(), download

    def scan(self, location: Path, domain: Domain) -> Catalog:
        name = location.name
        base = locate(self.root, ["train/Real", "train/Synthetic"], _GRASPNET, self.download).parent.parent
        folders = [("train", "Synthetic", "kinect"), ("train", "Synthetic", "realsense")]
        if name != "synthetic":
            folders = [("train", "Real", name), ("test", "Real", name)]
        samples = [
            sample._replace(split=folder[0], label=str(sample.label).lstrip("0") or "0")
            for folder in folders
            for sample in scan_folder(base.joinpath(*folder), [".xyz"]).samples
        ]
        return _with_validation(check_counts(name, Catalog(samples), _GRASPNET_COUNTS[name]))


class PointSegDA(PointCloudDataModule):
    """PointSegDA (Achituve et al., 2021): eight body parts in four collections of humans. Arguments as `PointDA10`."""

    def __init__(
        self,
        source: PointSegDADomain = "adobe",
        target: PointSegDADomain = "faust",
        root: str = "data/pointsegda",
        download: bool = True,
        num_points: int = 2048,
        label_column: int | str = 3,
        remove_strays: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            source,
            target,
            num_points=num_points,
            normalize="none",
            per_point=True,
            label_column=label_column,
            remove_strays=remove_strays,
            **kwargs,
        )
        self.root, self.download = Path(root).expanduser(), download

    def scan(self, location: Path, domain: Domain) -> Catalog:
        name = location.name
        catalog = super().scan(locate(self.root, [name], _POINTSEGDA, self.download), domain)
        return check_counts(name, catalog, dict(zip(("train", "val", "test"), _POINTSEGDA_COUNTS[name], strict=True)))
