"""What DataModules over files share: finding the samples, matching their classes, and cutting the splits."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from uda_lightning.data.batches import Domain
from uda_lightning.data.catalog import Catalog, Sample
from uda_lightning.data.classes import label_indices, source_classes
from uda_lightning.data.paired import PairedDataModule, Splits
from uda_lightning.errors import DataError, require, some_of

HELD_OUT_EVERY = 10


def are_copies(identities: Sequence[int], summary: dict[str, Any]) -> NDArray[np.bool_]:
    """Which of these samples are among those that a checkpoint's summary of the source lists."""
    return np.isin(np.array(identities, np.uint64).view(np.int64), summary["identities"].numpy())


class FileDataModule(PairedDataModule):
    """A subclass says how to scan a folder, and how to serve some of a domain's samples as a Dataset.

    Args:
        source: A folder of labelled samples, or several. With an empty list, the target can only be scored.
        target: A folder of the samples to adapt to, or several.
        target_labelled: Score the target on the labels it seems to have. False where its folders are not classes.
    """

    per_point = False

    def __init__(
        self, source: str | list[str], target: str | list[str], target_labelled: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(source=None, target=None, modality=None, **kwargs)
        self.locations: dict[Domain, list[Path]] = {}
        for domain, given in zip(Domain, (source, target), strict=True):
            paths = [given] if isinstance(given, str | PathLike) else given
            # An empty path would mean the current folder.
            require(all(paths) and (paths or domain is Domain.SOURCE), f"No {domain} folder was given.")
            self.locations[domain] = [Path(path).expanduser() for path in paths]
        self.target_labelled = target_labelled
        self._catalogs: dict[Domain, Catalog] = {}
        self._stored_class_names: list[str] | None = None

    @property
    def has_source(self) -> bool:
        return bool(self.locations[Domain.SOURCE])

    def scan(self, location: Path, domain: Domain) -> Catalog:
        raise NotImplementedError

    def dataset(self, domain: Domain, rows: list[int], training: bool) -> Dataset:
        """The samples at `rows` of the domain's catalog, augmented if `training`."""
        raise NotImplementedError

    def content_keys(self, domain: Domain) -> Sequence[int]:
        """A number for each sample that depends on its content and not on its folder."""
        raise NotImplementedError

    def identities(self, domain: Domain) -> Sequence[int]:
        """A number for each sample that its copies share, however they are prepared."""
        return self.content_keys(domain)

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
        if self.given_class_names or self._stored_class_names:
            return self.given_class_names or self._stored_class_names or []
        require(self.has_source, "No source folder was given.")
        return self._found_class_names

    def stand_in_for_source(self, class_names: list[str], summary: dict[str, Any]) -> None:
        if not self.has_source:
            self._stored_class_names = class_names
            self._catalogs[Domain.SOURCE] = Catalog(numbering=summary.get("numbering", {}))

    def source_summary(self) -> dict[str, Any]:
        trained_on = Domain.TARGET if self.oracle else Domain.SOURCE
        identities = np.array(self.identities(trained_on), np.uint64)[self.split_rows(trained_on)["train"]]
        numbering = self.catalog(Domain.SOURCE).numbering
        return {"numbering": dict(numbering), "identities": torch.from_numpy(np.unique(identities).view(np.int64))}

    def count_copies(self, summary: dict[str, Any]) -> dict[str, dict[str, int]] | None:
        """How many samples of each split are copies of those that a model was trained on with their labels."""
        if "identities" not in summary:
            return None
        copies: dict[str, dict[str, int]] = {}
        for domain in [Domain.TARGET] if self.oracle else self.domains:
            is_copy = are_copies(self.identities(domain), summary)
            splits = self.split_rows(domain)
            if domain is Domain.SOURCE or self.oracle or all(s.split != "train" for s in self.catalog(domain).samples):
                del splits["train"]
            copies[domain.value] = {split: int(is_copy[rows].sum()) for split, rows in splits.items()}
        return copies

    @cached_property
    def target_fingerprint(self) -> str:
        keys = np.array(self.content_keys(Domain.TARGET), np.uint64)[self.split_rows(Domain.TARGET)["train"]]
        return hashlib.sha256(keys.tobytes()).hexdigest()[:32]

    def labels(self, domain: Domain) -> list[int | None]:
        source = self.catalog(Domain.SOURCE)
        numbers_are_names = all(name.lstrip("-").isdigit() for name in self.class_names)
        numbering = source.numbering or ({} if numbers_are_names else dict(enumerate(self.given_class_names or ())))
        labels = label_indices(self.catalog(domain), domain, self.class_names, numbering, self.unknown_classes)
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
        require(self.has_source or not training, "No source folder was given.")
        self._refuse_nested_folders()
        for domain in self.domains:
            splits = sorted({sample.split for sample in self.catalog(domain).samples})
            if training and "train" not in splits:
                raise DataError(
                    f"The {domain} ({some_of(self.locations[domain])}) has no training split, only {some_of(splits)}."
                )
            self.labels(domain)

    def _refuse_nested_folders(self) -> None:
        """The inner folder's files would count for both domains, and its name as a class."""
        for inner, outer in (Domain, reversed(Domain)):
            for folder, around in product(self.locations[inner], self.locations[outer]):
                if folder.is_dir() and around.resolve() in folder.resolve().parents:
                    raise DataError(f"The {inner} ({folder}) lies inside the {outer} ({around}). Move it out.")

    def target_samples(self) -> tuple[list[Sample], Dataset]:
        """Every target sample of every split, for the run's predictions."""
        samples = self.catalog(Domain.TARGET).samples
        return samples, self.dataset(Domain.TARGET, list(range(len(samples))), training=False)
