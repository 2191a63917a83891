"""What DataModules over files share: finding the samples, matching their classes, and cutting the splits."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from uda_lightning.data.batches import Domain
from uda_lightning.data.catalog import Catalog, Sample
from uda_lightning.data.classes import label_indices, source_classes
from uda_lightning.data.paired import PairedDataModule, Splits
from uda_lightning.errors import DataError, require, some_of

HELD_OUT_EVERY = 10


class FileDataModule(PairedDataModule):
    """A subclass says how to scan a folder, and how to serve some of a domain's samples as a Dataset.

    Args:
        source: A folder of labelled samples, or several.
        target: A folder of the samples to adapt to, or several.
        target_labelled: Score the target on the labels it seems to have. False where its folders are not classes.
    """

    def __init__(
        self, source: str | list[str], target: str | list[str], target_labelled: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(source=None, target=None, **kwargs)
        self.locations: dict[Domain, list[Path]] = {}
        for domain, given in zip(Domain, (source, target), strict=True):
            paths = [given] if isinstance(given, str | PathLike) else given
            require(paths and all(paths), f"No {domain} folder was given.")  # an empty path would mean the current one
            self.locations[domain] = [Path(path).expanduser() for path in paths]
        self.target_labelled = target_labelled
        self._catalogs: dict[Domain, Catalog] = {}

    def scan(self, location: Path, domain: Domain) -> Catalog:
        raise NotImplementedError

    def dataset(self, domain: Domain, rows: list[int], training: bool) -> Dataset:
        """The samples at `rows` of the domain's catalog, augmented if `training`."""
        raise NotImplementedError

    def content_keys(self, domain: Domain) -> Sequence[int]:
        """A number for each sample that depends on its content and not on its folder."""
        raise NotImplementedError

    def read_sample(self, domain: Domain, sample: Sample) -> Any:
        """One sample as evaluation would see it, without any cache."""
        raise NotImplementedError

    def catalog(self, domain: Domain) -> Catalog:
        if domain not in self._catalogs:
            catalog = sum((self.scan(location, domain) for location in self.locations[domain]), Catalog())
            if domain is Domain.TARGET and not self.target_labelled:
                catalog = Catalog([sample._replace(label=None) for sample in catalog.samples])
            self._catalogs[domain] = catalog
        return self._catalogs[domain]

    @cached_property
    def _found_class_names(self) -> list[str]:
        return source_classes(self.catalog(Domain.SOURCE))

    @property
    def class_names(self) -> list[str]:
        return self.given_class_names or self._found_class_names

    def labels(self, domain: Domain) -> list[int | None]:
        source = self.catalog(Domain.SOURCE)
        numbers_are_names = all(name.lstrip("-").isdigit() for name in self.class_names)
        numbering = source.numbering or ({} if numbers_are_names else dict(enumerate(self.given_class_names or ())))
        labels = label_indices(self.catalog(domain), domain, self.class_names, numbering)
        if domain is Domain.SOURCE and None in labels:
            source_classes(source)  # raises, naming the files
        return labels

    def split_rows(self, domain: Domain) -> dict[str, list[int]]:
        """The catalog's rows in each split that has any."""
        samples = self.catalog(domain).samples
        rows: dict[str, list[int]] = {}
        seen: Counter[object] = Counter()
        holds_out = domain is Domain.SOURCE and all(sample.split == "train" for sample in samples)
        for row, sample in enumerate(samples):
            seen[sample.label] += 1
            held_out = holds_out and seen[sample.label] % HELD_OUT_EVERY == 0
            rows.setdefault("val" if held_out else sample.split, []).append(row)
        if holds_out and "val" not in rows:  # a tiny source: give up one sample of the largest class
            largest, count = seen.most_common(1)[0]
            if count > 1:
                rows["val"] = [max(row for row, sample in enumerate(samples) if sample.label == largest)]
                rows["train"].remove(rows["val"][0])
        if "train" not in rows:  # enough for a test; `check` refuses to train on it
            rows["train"] = list(rows.get("test") or rows["val"])
        if domain is Domain.TARGET:
            # Files are found class by class, so their order would tell training something about their labels.
            keys = self.content_keys(domain)
            rows["train"].sort(key=lambda row: keys[row])
        return rows

    def build_splits(self, domain: Domain) -> Splits:
        rows = self.split_rows(domain)
        plain = {split: self.dataset(domain, rows[split], training=False) for split in rows}
        train = self.dataset(domain, rows["train"], training=True)
        return Splits(train, plain.get("val"), plain.get("test"), pool=plain["train"])

    def check(self, training: bool = True) -> None:
        """Raise for any mistake in the folders."""
        for domain in Domain:
            splits = sorted({sample.split for sample in self.catalog(domain).samples})
            if training and "train" not in splits:
                raise DataError(
                    f"The {domain} ({some_of(self.locations[domain])}) has no training split, only {some_of(splits)}."
                )
            self.labels(domain)

    def setup(self, stage: str) -> None:
        self.check(training=stage == "fit")
        super().setup(stage)

    def target_samples(self) -> tuple[list[Sample], Dataset]:
        """Every target sample of every split, for the run's predictions."""
        samples = self.catalog(Domain.TARGET).samples
        return samples, self.dataset(Domain.TARGET, list(range(len(samples))), training=False)
