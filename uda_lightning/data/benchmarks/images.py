"""Office-31, Office-Home, VisDA-2017 and DomainNet."""

from pathlib import Path
from typing import Any, Literal

from uda_lightning.data.batches import Domain
from uda_lightning.data.benchmarks.download import Download, check_counts, fetch, google_drive, locate
from uda_lightning.data.catalog import Catalog, scan_folder
from uda_lightning.data.images.datamodule import ImageDataModule
from uda_lightning.data.images.readers import IMAGE_SUFFIXES
from uda_lightning.data.list_files import read_list

Office31Domain = Literal["amazon", "dslr", "webcam"]
OfficeHomeDomain = Literal["art", "clipart", "product", "real_world"]
DomainNetDomain = Literal["clipart", "infograph", "painting", "quickdraw", "real", "sketch"]

_OFFICE31 = Download(
    "office31.tar.gz",
    "https://cornell.box.com/shared/static/3v2ftdkdhpz1lbbr4uhu0135w7m79p7q",
    "89818e596f3cdda1d56da0f077435faa",
)
_OFFICE31_COUNTS = {"amazon": 2817, "dslr": 498, "webcam": 795}
_OFFICE_HOME = google_drive(
    "OfficeHomeDataset_10072016.zip", "0B81rNlvomiwed0V1YUxQdC1uOTg", "0-2SNWq0CDAuWOBRRBL7ZZsw"
)
_OFFICE_HOME_FOLDERS = {
    "art": (["Art", "art"], 2427),
    "clipart": (["Clipart", "clipart"], 4365),
    "product": (["Product", "product"], 4439),
    "real_world": (["Real World", "Real_World", "RealWorld", "real_world", "real"], 4357),
}
_VISDA_COUNTS = {"train": 152397, "validation": 55388}
_DOMAINNET_URL = "http://csr.bu.edu/ftp/visda/2019/multi-source"
_DOMAINNET = {  # the archive, its md5, and the sizes of the train and test lists
    "clipart": ("groundtruth/clipart.zip", "cd0d8f2d77a4e181449b78ed62bccf1e", 33525, 14604),
    "infograph": ("infograph.zip", "720380b86f9e6ab4805bb38b6bd135f8", 36023, 15582),
    "painting": ("groundtruth/painting.zip", "1ae32cdb4f98fe7ab5eb0a351768abfd", 50416, 21850),
    "quickdraw": ("quickdraw.zip", "bdc1b6f09f277da1a263389efe0c7a66", 120750, 51750),
    "real": ("real.zip", "dcc47055e8935767784b7162e7c7cca6", 120906, 52041),
    "sketch": ("sketch.zip", "658d8009644040ff7ce30bb2e820850f", 48212, 20916),
}


class _ImageBenchmark(ImageDataModule):
    root: Path

    def __init__(self, source: str, target: str, root: str, download: bool = True, **kwargs: Any) -> None:
        """
        Args:
            root: The unpacked folder, the archive, or where to download it.
            download: Fetch the archive if it is missing.
        """
        super().__init__(source, target, root=root, **kwargs)
        self.download = download

    def _class_folders(self, spellings: list[str], archive: Download, count: int) -> Catalog:
        folder = locate(self.root, spellings, archive, self.download)
        return check_counts(spellings[0], scan_folder(folder, IMAGE_SUFFIXES), {"train": count})


class Office31(_ImageBenchmark):
    """Office-31 (Saenko et al., 2010). The whole target is both adapted to and scored.

    Args:
        source: The labelled domain.
        target: The domain to adapt to.
        root: The unpacked folder, or the one that holds it.
    """

    def __init__(
        self,
        source: Office31Domain = "amazon",
        target: Office31Domain = "webcam",
        root: str = "data/office31",
        **kwargs: Any,
    ) -> None:
        super().__init__(source, target, root, **kwargs)

    def scan(self, location: Path, domain: Domain) -> Catalog:
        return self._class_folders([location.name], _OFFICE31, _OFFICE31_COUNTS[location.name])


class OfficeHome(_ImageBenchmark):
    """Office-Home (Venkateswara et al., 2017). The whole target is both adapted to and scored.

    Args:
        source: The labelled domain.
        target: The domain to adapt to.
        root: The unpacked folder, or the one that holds it.
    """

    def __init__(
        self,
        source: OfficeHomeDomain = "art",
        target: OfficeHomeDomain = "clipart",
        root: str = "data/office_home",
        **kwargs: Any,
    ) -> None:
        super().__init__(source, target, root, **kwargs)

    def scan(self, location: Path, domain: Domain) -> Catalog:
        spellings, count = _OFFICE_HOME_FOLDERS[location.name]
        return self._class_folders(spellings, _OFFICE_HOME, count)


class VisDA2017(_ImageBenchmark):
    """VisDA-2017 (Peng et al., 2017), renderings to photos. Its score is `target_balanced_accuracy`.

    Args:
        root: The unpacked folder, or the one that holds it.
    """

    def __init__(self, root: str = "data/visda2017", **kwargs: Any) -> None:
        super().__init__("train", "validation", root, **kwargs)

    def scan(self, location: Path, domain: Domain) -> Catalog:
        name = location.name
        archive = Download(f"{name}.tar", f"http://csr.bu.edu/ftp/visda17/clf/{name}.tar")
        # One of the classes is also called train, so the domain is known by another class inside it.
        folder = locate(self.root, [f"{name}/aeroplane"], archive, self.download).parent
        return check_counts(name, scan_folder(folder, IMAGE_SUFFIXES), {"train": _VISDA_COUNTS[name]})


class DomainNet(_ImageBenchmark):
    """The cleaned DomainNet (Peng et al., 2019). It adapts to the target's train list and scores its test list.

    Args:
        source: The labelled domain.
        target: The domain to adapt to.
        root: The unpacked folder, or the one that holds it.
    """

    def __init__(
        self,
        source: DomainNetDomain = "clipart",
        target: DomainNetDomain = "painting",
        root: str = "data/domainnet",
        **kwargs: Any,
    ) -> None:
        super().__init__(source, target, root, **kwargs)

    def scan(self, location: Path, domain: Domain) -> Catalog:
        name = location.name
        archive, md5, *counts = _DOMAINNET[name]
        folder = locate(self.root, [name], Download(f"{name}.zip", f"{_DOMAINNET_URL}/{archive}", md5), self.download)
        catalog = Catalog()
        for split in ("train", "test"):
            listing = Download(f"{name}_{split}.txt", f"{_DOMAINNET_URL}/domainnet/txt/{name}_{split}.txt")
            places = [folder.parent / place / listing.name for place in (".", "image_list", "splits")]
            path = next((place for place in places if place.exists()), None) or fetch(listing, self.root, self.download)
            catalog += read_list(path, IMAGE_SUFFIXES, folder.parent, split)
        return check_counts(name, catalog, dict(zip(("train", "test"), counts, strict=True)))
