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
from torch import Tensor
from torch.utils.data import Dataset

from uda_lightning.data.batches import Domain
from uda_lightning.data.catalog import Catalog, Sample
from uda_lightning.data.classes import are_ids, label_indices, source_classes
from uda_lightning.data.label_tables import LabelRow, rows_by_file
from uda_lightning.data.paired import PairedDataModule, Splits
from uda_lightning.errors import DataError, require, some_of

HELD_OUT_EVERY = 10


def are_among(identities: Sequence[int], stored: Tensor) -> NDArray[np.bool_]:
    """Which of these samples are among those that a checkpoint lists."""
    return np.isin(np.array(identities, np.uint64).view(np.int64), stored.numpy())


def _for_storing(identities: Sequence[int]) -> Tensor:
    return torch.from_numpy(np.unique(np.array(identities, np.uint64)).view(np.int64))


class FileDataModule(PairedDataModule):
    """A subclass says how to scan a folder, and how to serve some of a domain's samples as a Dataset.

    Args:
        source: A folder of labelled samples, or several. An empty list stands for a source that is gone.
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
        return super().class_names or []

    @property
    def source_class_names(self) -> list[str]:
        if self.given_class_names or self._stored_class_names:
            return self.given_class_names or self._stored_class_names or []
        require(self.has_source, "No source folder was given.")
        return self._found_class_names

    def stand_in_for_source(self, class_names: list[str], summary: dict[str, Any]) -> None:
        self.inherit(summary)
        if not self.has_source:
            self._stored_class_names = class_names
            self._catalogs[Domain.SOURCE] = Catalog(numbering=summary.get("numbering", {}))

    def source_summary(self) -> dict[str, Any]:
        labelled = self._labelled_identities
        summary = super().source_summary() | {"labelled_identities": labelled}
        summary["target_labels_used"] = max(summary["target_labels_used"], len(labelled))
        if not self.has_source:
            return summary
        trained_on = Domain.TARGET if self.oracle else Domain.SOURCE
        identities = self.identities(trained_on)
        stored = _for_storing([identities[row] for row in self.split_rows(trained_on)["train"]])
        return summary | {"numbering": dict(self.catalog(Domain.SOURCE).numbering), "identities": stored}

    def read_label_table(self, table: Path, class_names: list[str]) -> dict[int, LabelRow]:
        """Its rows by the place in the target's catalog of the sample that each names."""
        rows, samples = (
            rows_by_file(table, class_names, self.locations[Domain.TARGET]),
            self.catalog(Domain.TARGET).samples,
        )
        resolved = {path: path.resolve() for path in {sample.path for sample in samples}}
        places = {Sample(resolved[sample.path], sample.row): place for place, sample in enumerate(samples)}
        if stray := [row for sample, row in rows.items() if sample not in places]:
            raise DataError(
                f"{stray[0].place} names {stray[0].path}, which with that index is no sample of the target "
                f"({some_of(self.locations[Domain.TARGET])})."
            )
        return {places[sample]: row for sample, row in rows.items()}

    def given_labels(self) -> dict[int, int]:
        by_catalog_row = super().given_labels()
        rows = self.split_rows(Domain.TARGET)["train"] if by_catalog_row else []
        return {place: by_catalog_row[row] for place, row in enumerate(rows) if row in by_catalog_row}

    @property
    def _labelled_identities(self) -> Tensor:
        """Of the samples whose labels this run is given, or an earlier one was."""
        identities = self.identities(Domain.TARGET) if self._label_rows else []
        now = _for_storing([identities[row] for row in self._label_rows])
        return torch.cat([self.inherited.get("labelled_identities", now), now]).unique()

    def count_copies(self, summary: dict[str, Any]) -> dict[str, dict[str, int]] | None:
        """How many samples of each split are copies of those that a model was trained on with their labels."""
        if "identities" not in summary:
            return None
        copies: dict[str, dict[str, int]] = {}
        for domain in [Domain.TARGET] if self.oracle else self.domains:
            is_copy = are_among(self.identities(domain), summary["identities"])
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
        numbers_are_names = are_ids(self.class_names)
        numbering = source.numbering or ({} if numbers_are_names else dict(enumerate(self.given_class_names or ())))
        labels = label_indices(self.catalog(domain), domain, self.class_names, numbering, self.unknown_classes)
        if domain is Domain.SOURCE and None in labels:
            source_classes(source)  # raises, naming the files
        if domain is Domain.TARGET and not self.oracle and len(given := self._labelled_identities):
            is_given = are_among(self.identities(domain), given)  # so their copies are not scored either
            return [None if hidden else label for label, hidden in zip(labels, is_given, strict=True)]
        return labels

    def holds_out_samples(self, domain: Domain) -> bool:
        return domain is Domain.SOURCE and all(sample.split == "train" for sample in self.catalog(domain).samples)

    def split_rows(self, domain: Domain) -> dict[str, list[int]]:
        """The catalog's rows in each split that has any."""
        samples = self.catalog(domain).samples
        rows: dict[str, list[int]] = {}
        seen: Counter[object] = Counter()
        holds_out = self.holds_out_samples(domain)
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
            keys, given = self.content_keys(domain), self._label_rows.keys()
            moved = {split: [row for row in rows[split] if row not in given] for split in rows}
            rows = {split: left for split, left in (moved | {"train": [*moved["train"], *given]}).items() if left}
            rows["train"].sort(key=lambda row: keys[row])
        return rows

    def build_splits(self, domain: Domain) -> Splits:
        rows = self.split_rows(domain)
        plain = {split: self.dataset(domain, rows[split], training=False) for split in rows}
        train = self.dataset(domain, rows["train"], training=True)
        return Splits(train, plain.get("val"), plain.get("test"), pool=plain["train"])

    def check(self, training: bool = True) -> None:
        """Raise for any mistake in the folders."""
        require(self.can_train or not training, "No source folder was given.")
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
